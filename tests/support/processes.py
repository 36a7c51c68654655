"""Runs the salstream CLI and the external programs that tests require."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

PROJECT_ROOT = Path(__file__).parents[2]
SHARED_DIRECTORY = PROJECT_ROOT.parent / "shared"
CLI_COMMAND = [sys.executable, "-m", "salstream"]
needs_shared = pytest.mark.skipif(
    not (SHARED_DIRECTORY / "data").is_dir(), reason="../shared/data is missing"
)
needs_linux = pytest.mark.skipif(
    sys.platform != "linux", reason="requires Linux resource limits or signals"
)


def require_program(name):
    """Return the path of the executable `name`, or skip the test if it is not installed."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def run_cli(*arguments, **options):
    return subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options
    )


def assert_one_line_error(result, expected_status, *expected_substrings):
    assert result.returncode == expected_status, result.stderr
    [line] = result.stderr.splitlines()
    assert all(str(substring) in line for substring in expected_substrings), line


@contextmanager
def start_process(*command, **options):
    """Start `command` and yield its `Popen`. On exit, kill the process and its descendants."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()


def wait_until(condition, timeout=30):
    """Poll `condition` and return its first truthy value. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.03)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    executable_path = require_program("chromium")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=executable_path, args=flags)
        yield browser
        browser.close()
