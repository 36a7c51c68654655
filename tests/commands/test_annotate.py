import shutil

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import salstream
from salstream.rendering import STYLE_OPACITIES
from tests.support import scenes
from tests.support.media import compute_mean_difference, probe_media, read_video, write_video
from tests.support.processes import assert_one_line_error, run_cli

SUBJECT_REGION, CORNER_REGION = np.s_[85:105, 150:170], np.s_[:20, :20]


def test_default_output_is_h264_with_audio_in_input_directory(clip, tmp_path):
    source = shutil.copy(clip, tmp_path)
    completed = run_cli("annotate", source)
    output = tmp_path / "clip.saliency.mp4"
    assert (completed.returncode, completed.stdout) == (0, f"{output}\n")
    assert "30 frames" in completed.stderr
    assert probe_media(output)["codecs"] == ["h264", "aac"]
    assert read_video(output)[1] == pytest.approx(read_video(clip)[1])
    data = output.read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_output_plays_in_browser(clip, tmp_path, browser):
    page = browser.new_page()
    page.goto(salstream.annotate(clip, tmp_path / "out.mp4").as_uri())
    page.evaluate("Object.assign(document.querySelector('video'), {muted: true}).play()")
    page.wait_for_function("() => document.querySelector('video').ended")
    assert page.evaluate("() => document.querySelector('video').videoWidth") == 320


@pytest.mark.parametrize(
    ("suffix", "codecs"),
    [
        (".mov", ["h264", "aac"]),
        (".MKV", ["h264", "aac"]),
        (".webm", ["vp9", "opus"]),
        (".gif", ["gif"]),
    ],
)
def test_extension_selects_output_format(clip, tmp_path, suffix, codecs):
    output = salstream.annotate(clip, tmp_path / f"out{suffix}", opacity=0)
    assert probe_media(output)["codecs"] == codecs
    assert probe_media(output)["seconds"] == pytest.approx(1, abs=0.05)
    assert compute_mean_difference(read_video(output)[0], read_video(clip)[0]) < 5


def test_start_and_end_trim_video_and_audio(clip, tmp_path):
    output = salstream.annotate(
        clip, tmp_path / "out.mp4", start="00:00:00.2", end="0.7s", opacity=0
    )
    frames, times = read_video(output)
    assert times == pytest.approx(np.arange(15) / 30)
    assert compute_mean_difference(frames, read_video(clip)[0][6:21]) < 4
    assert probe_media(output) == {
        "seconds": pytest.approx(0.5, abs=0.03),
        "codecs": ["h264", "aac"],
        "languages": ["und"],
    }


def test_end_is_clamped_to_duration(clip, tmp_path):
    assert len(read_video(salstream.annotate(clip, tmp_path / "out.mp4", end=99))[0]) == 30


@pytest.mark.parametrize("style", STYLE_OPACITIES)
def test_style_output_matches_between_video_and_image(image_path, tmp_path, style):
    original = cv2.imread(image_path)
    rendered = cv2.imread(salstream.annotate(image_path, tmp_path / "out.bmp", style=style))
    video = write_video(tmp_path / "in.mp4", [original])
    assert (
        compute_mean_difference(read_video(salstream.annotate(video, style=style))[0][0], rendered)
        < 7
    )
    zero_opacity = cv2.imread(
        salstream.annotate(image_path, tmp_path / "plain.png", style=style, opacity=0)
    )
    np.testing.assert_array_equal(zero_opacity[:, -320:, :3], original)
    assert rendered.shape[1] == (640 if style == "side-by-side" else 320)
    rendered = rendered[:, -320:]
    assert compute_mean_difference(rendered, original) > 0.5
    assert (compute_mean_difference(rendered[SUBJECT_REGION], original[SUBJECT_REGION]) > 2) == (
        style in ("heat", "side-by-side", "map")
    )
    assert (compute_mean_difference(rendered[CORNER_REGION], original[CORNER_REGION]) > 2) == (
        style in ("spotlight", "blur", "map", "cutout")
    )


@pytest.mark.parametrize("suffix", [".webm", ".mov", ".png"])
def test_cutout_has_alpha_channel(image_path, tmp_path, suffix):
    source = (
        image_path
        if suffix == ".png"
        else write_video(tmp_path / "in.mp4", [cv2.imread(image_path)] * 3)
    )
    output = salstream.annotate(source, tmp_path / f"out{suffix}", style="cutout")
    if suffix == ".webm":  # FFmpeg's native VP9 decoder ignores alpha
        with av.open(output) as container:
            image = (
                av.CodecContext.create("libvpx-vp9", "r")
                .decode(next(container.demux(video=0)))[0]
                .to_ndarray(format="bgra")
            )
    else:
        image = read_video(output, "bgra")[0][0]
    assert image[CORNER_REGION][..., 3].max() < 5 < 250 < image[SUBJECT_REGION][..., 3].min()
    assert (
        compute_mean_difference(
            image[SUBJECT_REGION][..., :3], cv2.imread(image_path)[SUBJECT_REGION]
        )
        < 8
    )


def test_background_video_loops_behind_subject(image_path, tmp_path):
    colors = [(200, 0, 0), (0, 0, 200)]
    background = write_video(
        tmp_path / "b.mp4", [np.full((64, 64, 3), color, np.uint8) for color in colors]
    )
    source = write_video(tmp_path / "in.mp4", [cv2.imread(image_path)] * 4)
    frames, _ = read_video(salstream.annotate(source, background=background))
    np.testing.assert_allclose([image[5, 5] for image in frames], colors * 2, atol=12)
    assert (
        compute_mean_difference(frames[-1][SUBJECT_REGION], cv2.imread(image_path)[SUBJECT_REGION])
        < 8
    )
    with pytest.raises(salstream.OutputError, match="is the input"):
        salstream.annotate(source, background, background=background, overwrite=True)


def test_style_option_accepts_stacks_and_callables(image_path, tmp_path):
    def invert_image(image, result):
        return ~image

    result = salstream.Estimator().update(cv2.imread(image_path), 0)
    for style, stack in (
        ("blur, box", ["blur", "box"]),
        (["blur", invert_image], ["blur", invert_image]),
    ):
        output = salstream.annotate(image_path, tmp_path / "out.png", style=style, overwrite=True)
        np.testing.assert_array_equal(cv2.imread(output), salstream.draw(result, *stack))


def test_demo_writes_to_working_directory(tmp_path):
    assert run_cli("demo", cwd=tmp_path).returncode == 0
    assert probe_media(tmp_path / "demo.saliency.mp4")["codecs"] == ["h264", "aac"]
    assert_one_line_error(run_cli("demo", cwd=tmp_path), 1, "demo.saliency.mp4", "--overwrite")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_and_gps_tags_are_removed(image_path, tmp_path, orientation):
    tags = Image.Exif()
    tags[0x0112], tags.get_ifd(0x8825)[1] = orientation, "N"
    Image.open(image_path).save(source := tmp_path / "in.jpg", exif=tags, quality=98)
    output = salstream.annotate(source, opacity=0)
    assert not Image.open(output).getexif()
    assert compute_mean_difference(cv2.imread(output), cv2.imread(source)) < 3


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_16_bit_image_map_matches_8_bit_map(image_path, tmp_path, channels):
    image = np.dstack([cv2.imread(image_path), np.full((180, 320), 255, np.uint8)])[..., :channels]
    cv2.imwrite(tmp_path / "16bit.png", image.astype(np.uint16) * 257)
    uint8_map = cv2.imread(
        salstream.maps(tmp_path / "16bit.png", tmp_path / "out") / "16bit.png", 0
    )
    np.testing.assert_allclose(uint8_map, 255 * salstream.saliency(image), atol=1.5)


def test_transparent_pixels_do_not_affect_saliency(tmp_path):
    image, mask = next(scenes.generate_crossing_frames(1))
    alpha = np.where(np.roll(mask, 120, 1), 255, 0).astype(np.uint8)
    cv2.imwrite(tmp_path / "in.png", np.dstack([image, alpha]))
    uint8_map = cv2.imread(salstream.maps(tmp_path / "in.png", tmp_path / "out") / "in.png", 0)
    assert uint8_map[mask].max() < 30 < 200 < uint8_map[alpha > 0].mean()
    np.testing.assert_array_equal(
        cv2.imread(salstream.annotate(tmp_path / "in.png"), -1)[..., 3], alpha
    )


@pytest.mark.parametrize("name", ["a b", "12:30", "pipe:0", "100%d", "视频", "[red]x", "-dash"])
def test_special_characters_in_file_names_are_literal(clip, tmp_path, name):
    shutil.copy(clip, tmp_path / f"{name}.mp4")
    assert run_cli("annotate", "--end", 0.1, "--", f"{name}.mp4", cwd=tmp_path).returncode == 0
    assert len(read_video(tmp_path / f"{name}.saliency.mp4")[0]) == 3
