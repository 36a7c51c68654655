"""The window under Xvfb, and the page in Chromium."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

import cv2
import numpy as np
import psutil
import pytest
from PIL import ImageGrab

from tests.support.media import read_video
from tests.support.processes import (
    CLI_COMMAND,
    assert_one_line_error,
    needs_linux,
    require_program,
    run_cli,
    start_process,
    wait_until,
)


def compute_green_fraction(image):
    """Return the fraction of pixels that have the green of the grass texture."""
    blue, green, red = cv2.split(image.astype(int)[..., :3])
    return np.mean((green > blue + 20) & (green > red + 10))


@pytest.fixture(scope="module")
def display():
    if "GUI:                           NONE" in cv2.getBuildInformation():
        pytest.skip("this OpenCV is headless")
    with start_process(
        require_program("Xvfb"), "-displayfd", 1, "-screen", 0, "1024x768x24", "-nolisten", "tcp"
    ) as server:
        environment = os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}"}
        with start_process(require_program("openbox"), env=environment):
            wait_until(
                lambda: (
                    not subprocess.run(
                        [require_program("xdotool"), "get_desktop"],
                        env=environment,
                        capture_output=True,
                    ).returncode
                )
            )
            yield environment


class Desktop:
    def __init__(self, environment):
        self.environment = environment
        self.window = wait_until(self._find_window)
        self.run_xdotool("windowactivate", "--sync", self.window)

    def _find_window(self):
        with suppress(
            subprocess.CalledProcessError
        ):  # also raised if a window closes during the search
            return self.run_xdotool("search", "--onlyvisible", "--name", "^salstream$").split()[0]

    def run_xdotool(self, *arguments):
        return subprocess.check_output(
            [require_program("xdotool"), *arguments], env=self.environment, text=True, timeout=30
        )

    def take_screenshot(self):
        return np.asarray(ImageGrab.grab(xdisplay=self.environment["DISPLAY"]))[..., ::-1]

    def is_frozen(self):
        before = self.take_screenshot()[150:]
        self.run_xdotool("sleep", "0.4")
        return np.array_equal(self.take_screenshot()[150:], before)


def test_window_displays_frames_and_handles_shortcuts(display, clip, tmp_path):
    command = *CLI_COMMAND, "live", clip, "--loop", "--style", "blur", "--record", "run.mp4"
    with start_process(*command, env=display, cwd=tmp_path) as process:
        desktop = Desktop(display)
        wait_until(
            lambda: (
                process.poll() is not None
                or compute_green_fraction(desktop.take_screenshot()) > 0.2
            )
        )
        assert process.poll() is None, process.stderr.read()
        desktop.run_xdotool(
            "windowsize", desktop.window, "1000", "600", "windowmove", desktop.window, "0", "0"
        )
        wait_until(lambda: compute_green_fraction(desktop.take_screenshot()) > 0.45)
        desktop.run_xdotool("key", "s", "x", "sleep", "1", "key", "y", "sleep", "1")  # x cancels
        assert compute_green_fraction(desktop.take_screenshot()) > 0.45
        desktop.run_xdotool("key", "s", "sleep", "1")
        bottom_strip = np.s_[500:570, :1000]  # below the warning, and outside a side-by-side image
        assert compute_green_fraction(desktop.take_screenshot()[bottom_strip]) > 0.9
        desktop.run_xdotool("key", "y")  # side-by-side, which fills half of the window's height
        wait_until(lambda: compute_green_fraction(desktop.take_screenshot()[bottom_strip]) < 0.01)
        wait_until(lambda: compute_green_fraction(desktop.take_screenshot()) < 0.4)
        desktop.run_xdotool("key", "s")  # the map style, which is grayscale
        wait_until(lambda: compute_green_fraction(desktop.take_screenshot()) < 0.01)
        desktop.run_xdotool("key", "space")
        wait_until(desktop.is_frozen)
        paused_screenshot = desktop.take_screenshot()[150:]
        desktop.run_xdotool("key", "h")  # the help text extends below the status lines
        wait_until(lambda: not np.array_equal(desktop.take_screenshot()[150:], paused_screenshot))
        desktop.run_xdotool("key", "p")
        assert cv2.imread(wait_until(lambda: list(tmp_path.glob("salstream-*.png")))[0]).shape == (
            180,
            320,
            3,
        )
        desktop.run_xdotool("key", "q")
        assert process.wait(10) == 0
        assert process.stderr.read() == ""
    assert {image.shape for image in read_video(tmp_path / "run.mp4")[0]} == {(180, 320, 3)}


def test_closing_window_ends_run(display, clip):
    with start_process(
        *CLI_COMMAND, "live", clip, "--loop", "--web", "--window", env=display
    ) as process:
        assert b"<canvas" in urlopen(process.stdout.readline().strip()).read()
        Desktop(display).run_xdotool("key", "alt+F4")
        assert process.wait(10) == 0


def test_importing_av_before_cv2_raises_instead_of_hanging(display, clip):
    code = "import av, salstream, sys; salstream.live(sys.argv[1])"
    result = subprocess.run(
        [CLI_COMMAND[0], "-c", code, clip], env=display, timeout=30, capture_output=True
    )
    assert b"import cv2 first" in result.stderr


def test_window_opens_if_av_is_imported_after_salstream(display, clip):
    code = "import salstream, av, sys; salstream.live(sys.argv[1])"
    subprocess.run([CLI_COMMAND[0], "-c", code, clip], env=display, timeout=120, check=True)


@needs_linux
@pytest.mark.parametrize("name", ["", ":4321"])
def test_missing_display_error_suggests_alternatives(clip, name):
    environment = os.environ | {"DISPLAY": name, "WAYLAND_DISPLAY": ""}
    assert_one_line_error(run_cli("live", clip, env=environment), 1, "--web", "--no-window")


@contextmanager
def start_web_preview(source):
    with start_process(*CLI_COMMAND, "live", source, "--loop", "--web") as process:
        yield process, process.stdout.readline().strip()


def test_server_listens_on_loopback_and_requires_token(clip):
    with start_web_preview(clip) as (process, url):
        address = urlsplit(url)
        assert [
            connection.laddr.ip
            for connection in psutil.Process(process.pid).net_connections()
            if connection.status == "LISTEN"
        ] == ["127.0.0.1"]
        assert b"<canvas" in urlopen(url).read()
        for path in (
            "/",
            "/view",
            "/snapshot.png",
            "/nothing",
            "/?token=",
            "/?token=%C3%A9",
            f"/?{address.query[:-1]}",
        ):
            with pytest.raises(HTTPError) as raised:
                urlopen(f"http://{address.netloc}{path}")
            assert (raised.value.code, raised.value.read()) == (403, b"")
        assert_one_line_error(
            run_cli("live", clip, "--web", "--port", address.port), 1, address.port, "in use"
        )


def test_clients_share_state_and_stalled_client_does_not_block_others(clip, browser):
    def measure_canvas_green(page):
        return compute_green_fraction(
            cv2.imdecode(
                np.frombuffer(page.locator("canvas").screenshot(), np.uint8), cv2.IMREAD_COLOR
            )
        )

    with (
        start_web_preview(clip) as (process, url),
        socket.create_connection(("127.0.0.1", urlsplit(url).port)) as stalled_client,
    ):
        upgrade_headers = (
            "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: "
            "13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
        )
        stalled_client.sendall(
            f"GET /view?{urlsplit(url).query} HTTP/1.1\r\nHost: x\r\n{upgrade_headers}\r\n".encode()
        )
        stalled_client.recv(999)
        stalled_client.sendall(
            b"\x81\x84\0\0\0\0next" * 999
        )  # requests frames without reading them
        first_page, second_page = browser.new_page(), browser.new_page()
        for page in (first_page, second_page):
            page.goto(url)
            wait_until(lambda page=page: measure_canvas_green(page) > 0.4)
        assert "fps" in first_page.inner_text("#statistics")
        first_page.select_option("#style", "map")
        wait_until(
            lambda: (
                measure_canvas_green(second_page) < 0.01
                and second_page.input_value("#style") == "map"
            )
        )
        first_page.select_option("#method", "octonion")
        first_page.keyboard.press("o")
        wait_until(
            lambda: (
                (
                    second_page.input_value("#method"),
                    second_page.get_attribute("#motion", "aria-pressed"),
                )
                == ("octonion", "false")
            )
        )
        with second_page.expect_download() as download:
            second_page.click("#snapshot")
        assert cv2.imread(download.value.path()).shape == (180, 320, 3)
        second_page.click("#quit")
        second_page.click("#end")
        assert process.wait(10) == 0
        assert process.stderr.read() == ""
        wait_until(lambda: "ended" in first_page.inner_text("#notice"))
