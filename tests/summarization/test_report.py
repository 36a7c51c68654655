"""Tests the report in Chromium. Each frame encodes its index, which is read from screenshots."""

import json
import re
import shutil
from base64 import b64decode
from urllib.parse import unquote

import cv2
import numpy as np
import pytest

import salstream
from tests.support import scenes
from tests.support.fixed_camera import RED, RednessMethod
from tests.support.media import run_ffmpeg, write_video
from tests.support.processes import launch_chromium

SOURCE_NAME = "<img src=x onerror=alert(1)> \"'&#+ 100%.mp4"
FPS = 5


def create_numbered_frame(frame_index):
    """Return a frame of three 3-second shots of a moving disk. Six squares encode `frame_index`."""
    texture = ["gravel", "grass", "brick"][frame_index // 15]
    image = scenes.generate_empty_frames(0.1, texture)[0].copy()
    for bit in range(6):
        image[8:24, 16 + 16 * bit : 32 + 16 * bit] = 255 * (frame_index >> bit & 1)
    return cv2.circle(image, (40 + 16 * (frame_index % 15), 110), 25, RED, -1)


def decode_frame_index(image):
    image = cv2.resize(image, scenes.FRAME_SIZE)
    return sum(int(image[16, 24 + 16 * bit, 1] > 128) << bit for bit in range(6))


def read_displayed_frame_index(page):
    page.wait_for_function(
        "[...document.querySelectorAll('#stage > :not([hidden])')]"
        ".every(e => e.complete ?? (e.readyState > 1 && !e.seeking))"
    )
    # A page cannot read the pixels of a file: URL, so the test takes a screenshot.
    screenshot = np.frombuffer(page.locator("#stage").screenshot(), np.uint8)
    return decode_frame_index(cv2.imdecode(screenshot, cv2.IMREAD_COLOR))


def run_summarize(source, **options):
    return salstream.summarize(source, source.with_suffix(".out"), method=RednessMethod, **options)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A file whose video stream starts 2 s after its audio stream."""
    directory = tmp_path_factory.mktemp("report")
    synchronized_path = write_video(
        directory / "plain.mp4", map(create_numbered_frame, range(45)), FPS, with_audio=True
    )
    streams = "-map 0:v -map 1:a -c copy -movflags +faststart"
    run_ffmpeg(
        "-itsoffset 2 -i",
        synchronized_path,
        "-i",
        synchronized_path,
        streams,
        directory / SOURCE_NAME,
    )
    return directory / SOURCE_NAME


@pytest.fixture(scope="module")
def output_directory(source):
    return run_summarize(source, keyframes=3, length=3)


@pytest.fixture(scope="module")
def open_report():
    def open_page(output_directory, width=1200, height=900):
        for context in browser.contexts:
            context.close()
        page = browser.new_page(viewport={"width": width, "height": height})
        page.on("dialog", unexpected_events.append)
        page.on("pageerror", unexpected_events.append)
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:", "blob:"))
                or unexpected_events.append(request)
            ),
        )
        page.goto((output_directory / "report.html").as_uri())
        page.wait_for_function("source.readyState > 0 || source.error")
        return page

    unexpected_events = []
    with launch_chromium() as browser:
        yield open_page
    assert not unexpected_events


def test_clicks_and_keys_seek_to_the_expected_frames(output_directory, open_report):
    page, summary = open_report(output_directory), salstream.load_summary(output_directory)
    assert page.inner_text("h1") == SOURCE_NAME
    assert [page.locator(f"#{name} li").count() for name in ("shots", "events")] == [3, 3]
    assert page.locator(".notice:visible").count() == 0
    for index, keyframe in enumerate(summary.keyframes):
        page.locator("#keyframes button").nth(index).click()
        assert read_displayed_frame_index(page) == keyframe.frame
    page.click("#chart")
    assert read_displayed_frame_index(page) == 22
    assert "0:04.5 · score 0." in page.inner_text("#readout")
    for key, expected_index in [("PageDown", 30), ("Shift+ArrowLeft", 29), ("ArrowRight", 34)]:
        page.keyboard.press(key)
        assert read_displayed_frame_index(page) == expected_index
    assert page.inner_text("#readout").endswith("shot 2 · event 3")

    with page.expect_download() as download:
        page.click("#timeline")
    assert download.value.suggested_filename == "highlights.otio"
    assert download.value.path().read_bytes() == (output_directory / "highlights.otio").read_bytes()


def test_segment_stops_at_its_end_and_player_stays_visible_in_a_narrow_viewport(
    output_directory, open_report
):
    page, segment = (
        open_report(output_directory, 390, 700),
        salstream.load_summary(output_directory).highlights[0],
    )
    page.locator("#highlights button").first.click()
    page.wait_for_function("source.played.length && source.paused")
    assert read_displayed_frame_index(page) == np.ceil(segment.end * FPS - 1e-3) - 1
    last_button = page.locator("#shots button").last
    last_button.scroll_into_view_if_needed()
    initial_box = last_button.bounding_box()
    last_button.dblclick()
    assert last_button.bounding_box() == initial_box
    assert page.evaluate("scrollY") > 0 <= page.locator("#stage").bounding_box()["y"] < 20
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_page_without_the_source_shows_keyframes_and_the_highlight_video(
    source, output_directory, open_report, tmp_path
):
    page = open_report(shutil.copytree(output_directory, tmp_path / "sent"))
    summary = salstream.load_summary(output_directory)
    assert f"expected at {tmp_path / SOURCE_NAME}." in page.inner_text("#unplayable")
    page.locator("#keyframes button").last.click()
    assert read_displayed_frame_index(page) == summary.keyframes[-1].frame
    page.locator("#highlights button").last.click()
    page.wait_for_function("highlightVideo.played.length && highlightVideo.paused")
    assert read_displayed_frame_index(page) == np.ceil(summary.highlights[-1].end * FPS - 1e-3) - 1
    page.set_input_files("#unplayable input", source)
    page.wait_for_selector("#unplayable", state="hidden")
    page.locator("#keyframes button").first.click()
    assert read_displayed_frame_index(page) == summary.keyframes[0].frame


def test_unsupported_video_codec_shows_a_notice(source, open_report, tmp_path):
    run_ffmpeg("-i", source, "-t 3 -c:v prores -c:a copy", prores := tmp_path / "camera.mov")
    page = open_report(run_summarize(prores, end=0.6))
    assert "(ProRes)" in page.inner_text("#unplayable")
    assert page.locator("#keyframe-image").is_visible()


def test_excerpt_opens_at_its_start_time_and_shows_its_time_range(source, open_report, tmp_path):
    page = open_report(run_summarize(shutil.copy(source, tmp_path / "in.mp4"), start=4, end=5))
    assert "from 0:04.0 to 0:05.0" in page.inner_text("#excerpt")
    assert read_displayed_frame_index(page) == 20


def test_report_of_a_truncated_video_has_a_notice(source, tmp_path):
    (truncated_path := tmp_path / "cut.mp4").write_bytes(
        source.read_bytes()[: source.stat().st_size // 2]
    )
    with pytest.raises(salstream.DamagedInputError):
        run_summarize(truncated_path)
    page = (tmp_path / "cut.out/report.html").read_text("utf-8")
    assert "The video is truncated or corrupt: the last" in page
    assert str(tmp_path) not in page


def decode_page(path):
    """Return the text of a page and of its data URLs, without percent-encoding."""
    text = path.read_text("utf-8")
    payloads = [b64decode(data).decode("latin-1") for data in re.findall(r";base64,([^\"]*)", text)]
    return unquote("\n".join([text, *payloads]))


def download_timeline(page):
    with page.expect_download() as download:
        page.click("#timeline")
    return json.loads(download.value.path().read_bytes())


@pytest.mark.parametrize("output_name", ["private output", "private input/summary", "."])
def test_page_names_no_directory_and_still_finds_its_video(
    source, open_report, tmp_path, output_name
):
    (input_directory := tmp_path / "private input").mkdir()
    video = shutil.copy(source, input_directory / "é 1.mp4")
    output_directory = salstream.summarize(
        video, tmp_path / output_name, method=RednessMethod, end=3, length=1, clips=True
    )
    text = decode_page(output_directory / "report.html")
    assert '"target_url": "é 1.mp4"' in text
    assert [name for name in ("private", tmp_path.name, "file:/") if name in text] == []
    page = open_report(output_directory)
    assert page.locator("#unplayable").is_hidden()
    assert read_displayed_frame_index(page) == 0
    assert download_timeline(page) == json.loads(
        (output_directory / "highlights.otio").read_bytes()
    )


def test_page_sent_without_its_directory_plays_a_video_next_to_it(source, open_report, tmp_path):
    output_directory = salstream.summarize(
        source, tmp_path / "out", method=RednessMethod, end=3, length=1
    )
    (destination := tmp_path / "inbox").mkdir()
    for file in (output_directory / "report.html", source):
        shutil.copy(file, destination)
    page = open_report(destination)
    assert page.locator("#unplayable").is_hidden()
    clip = download_timeline(page)["tracks"]["children"][0]["children"][0]
    assert (
        clip["media_references"]["DEFAULT_MEDIA"]["target_url"]
        == (destination / SOURCE_NAME).as_uri()
    )
