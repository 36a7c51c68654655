"""The web page in Chromium: status messages and controls."""

import re
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Queue
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

import salstream
from salstream.methods import registry
from salstream.preview.web_output import WebOutput
from tests.support.processes import launch_chromium, wait_until

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context(viewport={"width": 390, "height": 700}) as context:
        new_page = context.new_page()
        new_page.on("pageerror", errors.append)
        yield new_page
    assert errors == []


@pytest.fixture
def live_run(request, clip, tmp_path, monkeypatch):
    """Yield the URL and the session of a looping source with a long name."""
    options = {"method": "octonion"} | getattr(request, "param", {})
    web_outputs, original_enter = Queue(), WebOutput.__enter__
    monkeypatch.setattr(
        WebOutput,
        "__enter__",
        lambda web_output: web_outputs.put(original_enter(web_output)) or web_output,
    )
    (source := tmp_path / f"{'a long name ' * 15}.mp4").symlink_to(clip)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(salstream.live, source, loop=True, web=True, **options)
        web_output = web_outputs.get(timeout=60)
        yield web_output.url, web_output._session
        web_output._session.apply_action("quit")
        future.result()


def open_page(page, url):
    page.goto(url)
    page.wait_for_selector("canvas[width]")


def read_canvas_pixels(page):
    pixels = page.evaluate("[...canvas.getContext('2d').getImageData(0, 0, 40, 40).data]")
    return np.array(pixels).reshape(40, 40, 4)[..., :3]


class Tunnel(socketserver.ThreadingTCPServer):
    """A TCP proxy, like `ssh -L`, that can stall or drop its connections."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.is_forwarding, self.sockets = port, threading.Event(), []
        self.is_forwarding.set()

    def finish_request(self, client_socket, address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as server_socket:
            self.sockets += client_socket, server_socket
            threading.Thread(
                target=self.forward_data, args=(server_socket, client_socket), daemon=True
            ).start()
            self.forward_data(client_socket, server_socket)

    def forward_data(self, source, target):
        with suppress(OSError):
            while (data := source.recv(65536)) and self.is_forwarding.wait():
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def drop_connections(self):
        for endpoint in self.sockets:
            with suppress(OSError):
                endpoint.shutdown(socket.SHUT_RDWR)


@contextmanager
def open_tunnel(url):
    with Tunnel(port := urlsplit(url).port) as tunnel:
        threading.Thread(target=tunnel.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield tunnel, url.replace(f":{port}/", f":{tunnel.server_address[1]}/")
        finally:
            tunnel.shutdown()


def test_page_distinguishes_stall_disconnection_and_end_of_run(page, live_run):
    url, session = live_run
    notice, pause = page.locator("#notice"), page.locator("#pause")
    with open_tunnel(url) as (tunnel, url):
        open_page(page, url)
        canvas_box = page.locator("canvas").bounding_box()
        assert page.locator("header").bounding_box()["height"] < 70
        tunnel.is_forwarding.clear()
        expect(notice).to_contain_text("No response")
        expect(pause).to_be_disabled()
        assert "fps" not in page.inner_text("#statistics")
        assert page.locator("canvas").bounding_box() == canvas_box
        tunnel.is_forwarding.set()
        expect(pause).to_be_enabled()
        tunnel.drop_connections()
        expect(notice).to_contain_text("reconnecting")
        expect(pause).to_be_enabled()
        page.click("#quit")
        page.keyboard.press("Enter")  # "Keep running" has the focus
        page.keyboard.press("Escape")
        assert not session.is_finished
        page.click("#end")
        expect(notice).to_have_text("The run has ended.")
        expect(pause).to_be_disabled()


def test_paused_frame_is_rerendered_and_bare_view_ignores_pause(page, live_run):
    url, session = live_run
    open_page(page, url)
    page.click("#pause")
    expect(page.locator("#statistics")).to_contain_text(re.compile("^0 fps"))
    index = session.displayed_frame.frame.index
    page.select_option("#style", "map")
    wait_until(lambda: np.ptp(read_canvas_pixels(page), axis=2).max() < 6)
    with page.expect_download() as download:
        page.click("#snapshot")
    assert np.ptp(cv2.imread(download.value.path()), axis=2).max() < 6
    page.select_option("#style", "blur")
    page.locator("#blur").fill("1")
    wait_until(lambda: session.displayed_frame.style.blur == 1)
    assert session.displayed_frame.frame.index == index
    open_page(page, f"{url}&bare")
    assert page.inner_text("body") == ""
    assert page.locator("canvas").bounding_box() == {"x": 0, "y": 0, "width": 390, "height": 700}
    wait_until(lambda: page.evaluate("drawTimes.length") > 1)


def test_method_loads_in_background_and_error_persists_until_dismissed(page, live_run, monkeypatch):
    url, session = live_run
    download_finished = threading.Event()

    def fail_download(model_dir):
        download_finished.wait(60)
        raise salstream.SetupError(f"can't download https://{'x' * 150}")

    monkeypatch.setitem(registry._LOADERS, "semantic", fail_download)
    open_page(page, url)
    page.select_option("#method", "semantic")
    expect(page.locator("#notice")).to_contain_text("loading semantic")
    index = session.latest_frame.frame.index
    wait_until(lambda: session.latest_frame.frame.index > index + 3)
    download_finished.set()
    for _ in range(2):  # the second load fails before the page receives the new state
        expect(page.locator("#error")).to_contain_text("can't download")
        expect(page.locator("#method")).to_have_value("octonion")
        page.select_option("#method", "semantic")
    expect(page.locator("#method")).to_have_value("octonion")
    box = page.locator("#failure").bounding_box()
    assert 0 <= box["x"] < box["x"] + box["width"] <= 390
    page.locator("#error").select_text()
    page.wait_for_timeout(500)
    assert "can't download" in page.evaluate("getSelection().toString()")
    page.click("#dismiss")
    expect(page.locator("#failure")).to_be_hidden()


def test_keyboard_shortcuts_trigger_actions(page, live_run):
    url, session = live_run
    file_names = []
    page.on("download", lambda download: file_names.append(download.suggested_filename))
    open_page(page, url)
    page.click("#motion")
    page.keyboard.press(" ")
    expect(page.locator("#pause")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#motion")).to_have_attribute("aria-pressed", "false")
    page.keyboard.press("S")
    expect(page.locator("#style")).to_have_value("spotlight")
    page.focus("#style")
    page.keyboard.press(" ")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    wait_until(lambda: session.style.style == "outline")
    assert session.is_paused
    page.click("canvas")
    for _ in range(2):
        with page.expect_download():
            for _ in range(5):
                page.keyboard.down("p")
            page.keyboard.up("p")
    page.keyboard.press("h")
    expect(page.locator("#keys")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("dialog[open]")).to_have_count(0)
    assert len(file_names) == len(set(file_names)) == 2


@pytest.mark.parametrize("live_run", [{"style": "blur"}], indirect=True)
@pytest.mark.parametrize("menu", ["#style", "#method"])
def test_shortcuts_never_act_as_type_ahead(page, live_run, menu):
    url, session = live_run
    open_page(page, url)
    page.evaluate("() => { window.inputCount = 0; document.oninput = () => inputCount++; }")
    page.click(menu)
    page.keyboard.press("Escape")
    page.keyboard.press("o")  # the first letter of outline and of objectness
    expect(page.locator("#motion")).to_have_attribute("aria-pressed", "false")
    page.click(menu)
    page.keyboard.type("obf")
    page.keyboard.press("Enter")
    expect(page.locator("#motion")).to_have_attribute("aria-pressed", "true")
    assert page.evaluate("inputCount") == 0
    assert (session.get_state()["style"], session.get_state()["method"]) == ("blur", "octonion")
    expect(page.locator("dialog[open]")).to_have_count(0)


@pytest.mark.parametrize("live_run", [{"style": "blur,box"}], indirect=True)
def test_initial_style_stays_listed_and_leaving_it_needs_confirmation(page, live_run):
    url, session = live_run
    style_menu, warning = page.locator("#style"), page.locator("#warning")
    open_page(page, url)
    expect(style_menu).to_have_value("blur,box")
    page.keyboard.press("s")
    expect(warning).to_have_text("Style heat may reveal the background.")
    page.keyboard.press("Escape")
    expect(warning).to_be_hidden()
    expect(page.locator("dialog[open]")).to_have_count(0)
    page.focus("#blur")
    page.keyboard.press("Home")
    expect(warning).to_have_text("Blur 0 may reveal the background.")
    page.click("#cancel")
    expect(page.locator("#blur")).to_have_value("0.5")
    page.select_option("#style", "outline")
    expect(warning).to_contain_text("outline")
    assert (session.get_state()["style"], session.style.blur) == ("blur,box", 0.5)
    page.click("#reveal")
    wait_until(lambda: session.get_state()["style"] == "outline")
    page.select_option("#style", "blur,box")
    wait_until(lambda: session.get_state()["style"] == "blur,box")
    page.keyboard.press("s")
    expect(warning).to_contain_text("heat")  # until then, #reveal may show the previous state
    expect(page.locator("#reveal")).to_be_enabled()
    page.keyboard.press("y")
    expect(style_menu).to_have_value("heat")
