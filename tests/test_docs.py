"""Tests of the manual's code examples and relative links, and of `--help` and `--version`."""

import re
import shlex
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

import salstream
from salstream.cli.app import COMMANDS
from tests.support import scenes
from tests.support.processes import PROJECT_ROOT, run_cli

PAGE_PATHS = [PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/*.md"))]
EXAMPLES_BY_PAGE = {
    page: re.findall(r"```(console|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for page in PAGE_PATHS
}


@pytest.mark.parametrize(
    "page", [page for page in PAGE_PATHS if EXAMPLES_BY_PAGE[page]], ids=lambda page: page.name
)
def test_code_examples_run_without_error(page, clip, tmp_path):
    image, mask = next(scenes.generate_crossing_frames(1))
    for relative_path in (
        "photo.jpg",
        "photos/a.jpg",
        "labeled/images/a.jpg",
        "labeled/masks/a.png",
        "library/a.mp4",
    ):
        (tmp_path / relative_path).parent.mkdir(parents=True, exist_ok=True)
        if relative_path.endswith(".mp4"):
            shutil.copy(clip, tmp_path / relative_path)
        else:
            cv2.imwrite(
                tmp_path / relative_path,
                mask * np.uint8(255) if "masks" in relative_path else image,
            )
    shutil.copy(PROJECT_ROOT / "samples/two_shots.mp4", tmp_path / "clip.mp4")
    for language, code in EXAMPLES_BY_PAGE[page]:
        if language == "python":
            processes = [
                subprocess.run(
                    [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
                )
            ]
        else:
            processes = [
                run_cli(*shlex.split(line)[2:], cwd=tmp_path) for line in code.splitlines()
            ]
        assert [process.stderr for process in processes if process.returncode] == []


def test_relative_link_targets_exist():
    links = [
        (page, link)
        for page in PAGE_PATHS
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert [link for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_ends_with_an_example(command):
    assert (
        f"Example: salstream {command}"
        in run_cli(*command.split(), "--help").stdout.splitlines()[-1]
    )


def test_version_option_prints_the_package_version():
    assert run_cli("--version").stdout == f"salstream {salstream.__version__}\n"
