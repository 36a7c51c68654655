"""Reads the OTIO timeline with the same calls as Kdenlive's importer."""

import opentimelineio as otio
import pytest

import salstream
from tests.support.fixed_camera import RednessMethod
from tests.support.media import run_ffmpeg


@pytest.mark.parametrize(
    ("name", "rate", "timecode", "has_audio"),
    [
        ("a b.mov", (60000, 1001), "01:00:00:00", True),
        ("a.mov", (30000, 1001), "10:11:12;13", True),
        ("a.mkv", (60000, 1001), None, False),
    ],
)
def test_timeline_has_the_source_frame_rate_audio_track_and_frame_ranges(
    tmp_path, name, rate, timecode, has_audio
):
    run_ffmpeg(
        f"-f lavfi -i testsrc=s=64x48:r={rate[0]}/{rate[1]}:d=2",
        "-f lavfi -i sine=d=2" if has_audio else "",
        f"-timecode {timecode}" if timecode else "",
        source := tmp_path / name,
    )
    options = {"start": 1, "end": 1.2, "length": "100%", "method": RednessMethod}
    output_directory = salstream.summarize(source, tmp_path / "out", **options)
    frame_indices = salstream.load_summary(output_directory).frames["frame"]
    timeline = otio.adapters.read_from_file(str(output_directory / "highlights.otio"))
    assert timeline.duration().rate == rate[0] / rate[1]
    assert [track.kind for track in timeline.tracks] == ["Video", "Audio"][: 1 + has_audio]
    start_frame = otio.opentime.from_timecode(timecode, rate[0] / rate[1]).value if timecode else 0
    for [clip] in timeline.tracks:
        assert clip.trimmed_range().start_time.value - start_frame == frame_indices[0]
        assert clip.duration().value == len(frame_indices)
        available_range = clip.available_range()
        assert available_range.start_time.value == start_frame
        assert available_range.duration.to_seconds() == pytest.approx(2, abs=0.05)
        assert clip.media_reference.target_url == source.as_uri()
