"""Input generation, baseline installation and timing functions shared by the benchmark sections."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import cv2

type ResultRows = Iterator[tuple[str, str]]
"""The output of a section: (label, formatted value) pairs."""

FRAME_SIZES = {
    "360p": (640, 360),
    "720p": (1280, 720),
    "1080p": (1920, 1080),
    "4K": (3840, 2160),
    "portrait": (1080, 1920),
}
"""(width, height) in pixels for each `resolution` name."""
CLI_COMMAND = [sys.executable, "-m", "salstream"]


@dataclass
class BenchmarkContext:
    """The paths of a run. Generated inputs and baselines are cached in `work_directory`."""

    data_directory: Path
    u2netp_path: Path
    work_directory: Path

    @property
    def davis_clips(self) -> list[Path]:
        return sorted(self.data_directory.glob("davis/*/video.mp4"))

    def create_with_ffmpeg(self, file_name: str, *arguments: object) -> Path:
        """Return the output path of ffmpeg for `arguments`. The file is cached by `file_name`."""
        if not (path := self.work_directory / file_name).exists():
            temporary_path = self.work_directory / f"partial-{file_name}"
            run_ffmpeg(*arguments, temporary_path)
            temporary_path.rename(path)
        return path

    def create_clip(self, resolution: str, seconds: int) -> Path:
        """Concatenate the DAVIS clips into a high-motion video that is expensive to encode."""
        playlist_path = self.work_directory / "davis.txt"
        playlist_path.write_text("".join(f"file '{path}'\n" for path in self.davis_clips))
        inputs = "-stream_loop", -1, "-f", "concat", "-safe", 0, "-i", playlist_path
        file_name = f"{resolution}-{seconds}s.mp4"
        return self._encode_clip(file_name, inputs, "[0:v]null", resolution, seconds)

    def create_interview_clip(self, resolution: str, seconds: int = 20) -> Path:
        """Concatenate equal segments of the interviews, retimed to 30 fps without duplicates."""
        video_paths = sorted(self.data_directory.glob("interviews/*/video.mp4"))
        inputs = [argument for path in video_paths for argument in ("-i", path)]
        indices = range(len(video_paths))
        segment_frame_count = 30 * seconds // len(video_paths)
        trim_filters = "".join(
            f"[{index}:v]trim=end_frame={segment_frame_count},setsar=1[segment{index}];"
            for index in indices
        )
        concat_inputs = "".join(f"[segment{index}]" for index in indices)
        filter_graph = f"{trim_filters}{concat_inputs}concat={len(video_paths)}"
        file_name = f"interviews-{resolution}-{seconds}s.mp4"
        return self._encode_clip(file_name, inputs, filter_graph, resolution, seconds)

    def create_idle_clip(self) -> Path:
        """Create 2 minutes of an empty road at 720p, looped forward and reversed, with noise."""
        inputs = "-t", 3.5, "-i", self.data_directory / "everyday/cars.mp4"
        filter_graph = (
            "[0:v]split[forward][copy];[copy]reverse[reversed];"
            "[forward][reversed]concat,loop=-1:999"
        )
        segment_path = self._encode_clip(
            "idle-8s.mp4", inputs, filter_graph, "720p", 8, ",noise=c0s=4:c0f=t"
        )
        return self.create_looped_clip(segment_path, 15, "idle.mp4")

    def create_looped_clip(self, video_path: Path, repeat_count: int, file_name: str) -> Path:
        return self.create_with_ffmpeg(
            file_name, "-stream_loop", repeat_count - 1, "-i", video_path, "-c", "copy"
        )

    def _encode_clip(
        self,
        file_name: str,
        inputs: Sequence[object],
        filter_graph: str,
        resolution: str,
        seconds: int,
        post_filters: str = "",
    ) -> Path:
        """Encode `filter_graph` as H.264 at 30 fps, with audio. `post_filters` follow scaling."""
        width, height = FRAME_SIZES[resolution]
        scale_and_crop = (
            f"scale={width}:{height}:force_original_aspect_ratio=increase,crop={width}:{height}"
        )
        filter_graph += f",settb=1/30,setpts=N,{scale_and_crop},setsar=1{post_filters};sine"
        encoder_options = "-r", 30, "-preset", "veryfast", "-crf", 20
        return self.create_with_ffmpeg(
            file_name, *inputs, "-filter_complex", filter_graph, "-t", seconds, *encoder_options
        )

    def install_mediapipe(self) -> Path:
        """Return the interpreter of an environment with MediaPipe, installing it if needed.

        Version 0.10.21 is the last that bundles the selfie segmenter. It needs Python 3.12.
        """
        environment_directory = self.work_directory / "mediapipe"
        interpreter = environment_directory / "bin/python"
        if not environment_directory.exists():
            run_command("uv", "venv", "--no-project", "--python", "3.12", environment_directory)
        run_command("uv", "pip", "install", "--python", interpreter, "mediapipe==0.10.21")
        return interpreter

    def install_baseline(self, program: str) -> Path:
        """Return the path of `program` in PySceneDetect's environment, installing it if needed.

        The environment is separate because the baselines use OpenCV's contrib build.
        """
        environment_directory = self.work_directory / "peers"
        if not environment_directory.exists():
            run_command(sys.executable, "-m", "venv", environment_directory)
            pip_install = environment_directory / "bin/pip", "install"
            run_command(
                *pip_install, "opencv-contrib-python-headless", "click", "platformdirs", "tqdm"
            )
            run_command(*pip_install, "--no-deps", "scenedetect")
        return environment_directory / "bin" / program


def run_command(*command: object, **options: object) -> str:
    """Run `command` and return its stdout. `options` are passed to `subprocess.run`."""
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **options
    ).stdout


def build_transcode_command(source: Path, output: Path) -> list[object]:
    return [*build_decode_command(source), output]


def build_decode_command(source: Path) -> list[object]:
    return [sys.executable, Path(__file__).with_name("pyav_baseline.py"), source]


def run_ffmpeg(*arguments: object) -> None:
    run_command("ffmpeg", "-v", "error", "-y", *arguments)


def measure_seconds(
    function: Callable[..., object], *arguments: object, repeat_count: int = 1, **options: object
) -> float:
    """Return the minimum wall-clock time of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start_time = perf_counter()
        function(*arguments, **options)
        durations.append(perf_counter() - start_time)
    return min(durations)


def measure_time_ratio(
    command: Sequence[object], baseline_command: Sequence[object], repeat_count: int = 2
) -> str:
    """Run the two commands alternately and format the ratio of their minimum run times."""
    durations = [
        (measure_seconds(run_command, *command), measure_seconds(run_command, *baseline_command))
        for _ in range(repeat_count)
    ]
    return format_time_ratio(*map(min, zip(*durations, strict=True)))


def format_time_ratio(seconds: float, baseline_seconds: float) -> str:
    return f"{seconds / baseline_seconds:.2f} ({seconds:.2f} s / {baseline_seconds:.2f} s)"


@contextmanager
def pin_to_one_core() -> Iterator[None]:
    """Restrict the calling thread, and the threads and processes it starts, to one CPU core."""
    original_affinity, original_thread_count = os.sched_getaffinity(0), cv2.getNumThreads()
    os.sched_setaffinity(0, {min(original_affinity)})
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        os.sched_setaffinity(0, original_affinity)
        cv2.setNumThreads(original_thread_count)


def measure_peak_megabytes(*arguments: object, status: int = 0) -> float:
    """Return the peak resident memory of the CLI run with `arguments`, which must exit `status`.

    This reads VmHWM, because `ru_maxrss` would include the parent process's memory.
    """
    script = (
        "import atexit, salstream.cli as cli; atexit.register(lambda: "
        "print(open('/proc/self/status').read())); cli.main()"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    if process.returncode != status:
        raise RuntimeError(
            f"salstream exited with status {process.returncode}, expected {status}: "
            f"{process.stderr}"
        )
    return int(process.stdout.split("VmHWM:")[1].split()[0]) / 1024
