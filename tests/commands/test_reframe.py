import csv

import cv2
import numpy as np
import pytest

import salstream
from salstream.errors import OptionError, OutputError
from salstream.frame import BgrImage
from salstream.media.yuv import YuvImage
from tests.support import scenes
from tests.support.media import compute_mean_difference, probe_media, read_video, write_video


def test_crop_follows_subject_with_pixel_precision_and_jumps_only_at_cut(tmp_path):
    frames_and_masks = [
        *scenes.generate_crossing_frames(2),
        *scenes.generate_crossing_frames(1, texture="brick", subject=scenes.load_person),
    ]
    source = write_video(
        tmp_path / "in.mp4", [image for image, _ in frames_and_masks], with_audio=True
    )
    output = salstream.reframe(source, track=tmp_path / "track.csv")
    header, *rows = csv.reader((tmp_path / "track.csv").read_text().splitlines())
    assert header == ["frame", "time", "x", "y", "width", "height"]
    assert {tuple(row[3:]) for row in rows} == {("0", "102", "180")}
    offsets = np.array([int(row[2]) for row in rows])
    assert np.flatnonzero(np.abs(np.diff(offsets)) > 5).tolist() == [59]
    assert np.abs(np.diff(offsets[:60], 2)).mean() < 1
    assert {0, 1} == set(offsets % 2)
    (cropped, times), (source_frames, source_times) = read_video(output), read_video(source)
    assert times == pytest.approx(source_times)
    assert probe_media(output)["codecs"] == ["h264", "aac"]
    assert (
        compute_mean_difference(
            cropped,
            [image[:, x : x + 102] for image, x in zip(source_frames, offsets, strict=True)],
        )
        < 5
    )
    assert (
        np.mean(
            [
                mask[:, x : x + 102].sum() / mask.sum()
                for (_, mask), x in zip(frames_and_masks, offsets, strict=True)
            ]
        )
        > 0.93
    )


@pytest.mark.parametrize(
    ("aspect", "shape"),
    [("1:1", (180, 180)), ("16:9", (180, 320)), ("2.39:1", (134, 320)), ("4x5", (180, 144))],
)
def test_crop_is_largest_of_aspect_ratio(clip, tmp_path, aspect, shape):
    assert (
        read_video(salstream.reframe(clip, tmp_path, aspect=aspect, end=0.2))[0][0].shape[:2]
        == shape
    )


def test_odd_crop_offset_shifts_chroma_by_one_luma_pixel():
    ramp = np.dstack(
        [
            np.tile(np.arange(0, 256, 4, dtype=np.uint8), (16, 1)),
            *np.full((2, 16, 64), 90, np.uint8),
        ]
    )
    image = YuvImage.from_image(BgrImage(ramp))
    chroma_means = [image.crop_copy(x, 0, (32, 16)).planes[1].mean() for x in (4, 5, 6)]
    assert chroma_means[1] == pytest.approx((chroma_means[0] + chroma_means[2]) / 2, abs=0.6)
    assert chroma_means[2] - chroma_means[0] > 3


def read_track_boxes(path):
    return np.loadtxt(path, int, delimiter=",", skiprows=1, usecols=(2, 3, 4, 5), ndmin=2)


def draw_text(image, text, y=100):
    return cv2.putText(image.copy(), text, (20, y), 0, 0.8, (255, 255, 255), 2, cv2.LINE_AA)


def test_title_is_fitted_and_saved_track_reproduces_output(tmp_path):
    title = draw_text(np.full((180, 320, 3), (90, 40, 20), np.uint8), "THE LONG WAY HOME")
    subtitled = [
        draw_text(image, "A subtitle is no title", 168)
        for image, _ in scenes.generate_crossing_frames(1, 12)
    ]
    source = write_video(tmp_path / "in.mp4", [title] * 15 + subtitled, 12)
    output = salstream.reframe(source, size="180x320", track=tmp_path / "track.csv")
    assert read_track_boxes(tmp_path / "track.csv")[:, 2].tolist() == [320] * 15 + [102] * 12
    frames, _ = read_video(output)
    assert compute_mean_difference(frames[5][108:210], cv2.resize(title, (180, 102))) < 6
    assert frames[5][:100, :, 0].mean() > 40
    rerendered = salstream.reframe(
        source, tmp_path / "again.mp4", size=(180, 320), from_track=tmp_path / "track.csv"
    )
    assert np.array_equal(read_video(rerendered)[0], frames)


def test_letterbox_bars_are_excluded(tmp_path):
    frames = [
        np.pad(image, ((30, 30), (0, 0), (0, 0)))
        for image, _ in scenes.generate_crossing_frames(0.3)
    ]
    source = write_video(tmp_path / "in.mp4", frames)
    output = salstream.reframe(source, track=tmp_path / "track.csv")
    assert {tuple(box[1:]) for box in read_track_boxes(tmp_path / "track.csv")} == {(30, 102, 180)}
    assert np.mean(read_video(output)[0], axis=(0, 2, 3)).min() > 40


def test_two_track_rows_render_stacked_at_source_frame_index(clip, tmp_path):
    (track := tmp_path / "track.csv").write_text(
        "frame,x,y,width,height\n0,0,0,102,180\n6,10,20,102,90\n6,200,60,102,90\n"
    )
    output = salstream.reframe(clip, tmp_path, from_track=track, start=0.2, end=0.3)
    source_frame = read_video(clip)[0][6]
    expected = np.vstack([source_frame[20:110, 10:112], source_frame[60:150, 200:302]])
    assert compute_mean_difference(read_video(output)[0][0], expected) < 6
    with pytest.raises(OutputError, match="never replaced"):
        salstream.reframe(clip, tmp_path, from_track=track, track=track, overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "1081x1920"}, "even on both sides"),
        ({"size": "90000x160000"}, "the limit is"),
        ({"size": "1080x1080", "aspect": "9:16"}, "1080x1080 does not have aspect ratio 9:16"),
        ({"follow": "left"}, "like 640,360"),
        ({"follow": (900, 20)}, "mp4: .* 900,20 is outside the 320x180 frame"),
        ({"follow": ["9,9@0:05"], "end": 0.1}, "time 5 s is after the end"),
        ({"follow": "9,9", "layout": "fit"}, "full frame"),
        ({"follow": "9,9", "from_track": "a.csv"}, "specifies every crop"),
    ],
)
def test_invalid_option_is_rejected_and_writes_nothing(clip, tmp_path, options, message):
    with pytest.raises(OptionError, match=message):
        salstream.reframe(clip, tmp_path / "out.mp4", **options)
    assert not (tmp_path / "out.mp4").exists()


def test_invalid_input_creates_no_directory(tmp_path):
    with pytest.raises(salstream.InputError):
        salstream.reframe(tmp_path / "missing.mp4", tmp_path / "new/out.mp4")
    assert not (tmp_path / "new").exists()
