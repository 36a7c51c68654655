"""Network sources, against real servers on loopback."""

import base64
import shutil
import socket
import subprocess
import threading
import time
import traceback
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import salstream
from salstream.errors import InputError
from salstream.media.capture.connection import ConnectionSettings
from salstream.media.capture.hls import select_best_variant
from salstream.media.capture.network import NetworkStream
from salstream.pipeline import Pipeline
from tests.support import scenes
from tests.support.processes import find_free_port, require_program
from tests.support.servers import create_certificate, serve_http, serve_rtsp

AUTHORIZATION_HEADER = f"Basic {base64.b64encode(b'admin:secret').decode()}"


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory, clip):
    """Create video files, four HLS streams and three certificates, and return their directory."""
    directory = tmp_path_factory.mktemp("site")
    shutil.copy(clip, directory / "clip.mp4")
    (directory / "k.key").write_bytes(bytes(range(16)))
    (directory / "key.txt").write_text("k.key\nk.key\n")
    outputs = {
        "clip.ts": "",
        "plain.m3u8": "",
        "encrypted.m3u8": "-hls_key_info_file key.txt",
        "small.m3u8": "-s 160x90",
        "ranges.m3u8": "-hls_segment_type fmp4 -hls_flags single_file",
    }
    arguments = " ".join(
        f"-an -preset ultrafast -c:v h264 -g 10 "
        f"{'-hls_time 0.3' * ('m3u8' in name)} {extra_options} {name}"
        for name, extra_options in outputs.items()
    )
    subprocess.run(
        [require_program("ffmpeg"), "-v", "error", "-i", clip, *arguments.split()],
        cwd=directory,
        check=True,
    )
    for name in ("trusted", "untrusted"):
        create_certificate(directory, name)
    create_certificate(directory, "wrong_host", "DNS:camera.example")
    return directory


def read_frame_sizes(url, frame_count=1, **connection):
    with closing(
        NetworkStream(url, ConnectionSettings(**connection)).read_frames(threading.Event())
    ) as frames:
        return [frame.image.size for _, frame in zip(range(frame_count), frames, strict=False)]


def add_credentials(url):
    return url.replace("://", "://admin:secret@")


@pytest.mark.parametrize("name", ["clip.ts", "plain.m3u8"])
def test_https_certificate_is_verified_before_credentials_are_sent(site_directory, name):
    with serve_http(site_directory, site_directory / "trusted.pem") as server:
        server.password, url = AUTHORIZATION_HEADER, add_credentials(f"{server.url}/{name}")
        with pytest.raises(InputError, match=r"self.signed.*ca_file=.*insecure=True") as raised:
            next(salstream.stream(url))
        assert "secret" not in "".join(traceback.format_exception(raised.value))
        with pytest.raises(InputError, match="isn't trusted"):
            read_frame_sizes(url, ca_file=str(site_directory / "untrusted.pem"))
        assert server.requests == []
        assert read_frame_sizes(url, ca_file=str(site_directory / "trusted.pem")) == [
            scenes.FRAME_SIZE
        ]
        assert read_frame_sizes(url, insecure=True) == [scenes.FRAME_SIZE]


@pytest.mark.parametrize("name", ["clip.ts", "plain.m3u8"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_trusted_certificate_with_wrong_hostname_is_rejected(site_directory, name, host):
    with serve_http(site_directory, site_directory / "wrong_host.pem") as server:
        with pytest.raises(InputError, match="mismatch"):
            read_frame_sizes(
                f"https://{host}:{server.server_port}/{name}",
                ca_file=str(site_directory / "wrong_host.pem"),
            )
        assert server.requests == []


@pytest.mark.parametrize("name", ["clip.ts", "plain.m3u8"])
def test_authenticated_retry_verifies_certificate(site_directory, name):
    """Credentials are sent on a second connection, after the 401 response."""
    with serve_http(
        site_directory, site_directory / "trusted.pem", site_directory / "untrusted.pem"
    ) as server:
        server.password = AUTHORIZATION_HEADER
        with pytest.raises(InputError):
            read_frame_sizes(
                add_credentials(f"{server.url}/{name}"), ca_file=str(site_directory / "trusted.pem")
            )
        assert server.requests == [(f"/{name}", None)]


@pytest.mark.parametrize("uses_tls", [True, False])
@pytest.mark.parametrize(
    ("playlist", "resource"),
    [("plain", "plain"), ("encrypted", "encrypted"), ("encrypted", "k.key"), ("plain", None)],
    ids=["segment", "encrypted segment", "key", "redirect"],
)
def test_hls_rejects_untrusted_and_plain_http_servers(site_directory, playlist, resource, uses_tls):
    with (
        serve_http(site_directory, site_directory / "trusted.pem") as trusted_server,
        serve_http(
            site_directory, *[site_directory / "untrusted.pem"] * uses_tls
        ) as untrusted_server,
    ):
        text = (site_directory / f"{playlist}.m3u8").read_text()
        if resource:
            (site_directory / "mixed.m3u8").write_text(
                text.replace(resource, f"{untrusted_server.url}/{resource}")
            )
        else:
            trusted_server.redirects["/mixed.m3u8"] = f"{untrusted_server.url}/plain.m3u8"
        with pytest.raises(InputError, match="isn't trusted" if uses_tls else "without TLS"):
            read_frame_sizes(
                f"{trusted_server.url}/mixed.m3u8", ca_file=str(site_directory / "trusted.pem")
            )
        assert untrusted_server.requests == []
        assert read_frame_sizes(f"{trusted_server.url}/mixed.m3u8", insecure=True) == [
            scenes.FRAME_SIZE
        ]


def test_extensionless_playlist_and_redirected_file_are_verified(site_directory):
    with (
        serve_http(site_directory) as http_server,
        serve_http(site_directory, site_directory / "untrusted.pem") as untrusted_server,
    ):
        http_server.redirects = {
            "/watch": "/external.m3u8",
            "/file": f"{untrusted_server.url}/clip.ts",
        }
        text = (site_directory / "plain.m3u8").read_text()
        (site_directory / "external.m3u8").write_text(
            text.replace("plain", f"{untrusted_server.url}/plain")
        )
        for name in http_server.redirects:
            with pytest.raises(InputError):
                read_frame_sizes(http_server.url + name)
            assert untrusted_server.requests == []
        assert read_frame_sizes(f"{http_server.url}/watch", insecure=True) == [scenes.FRAME_SIZE]


@pytest.mark.parametrize("name", ["encrypted", "ranges"])
def test_hls_stream_is_read_to_end(site_directory, name, capfd):
    with serve_http(site_directory) as server:
        assert len(read_frame_sizes(f"{server.url}/{name}.m3u8", 99)) >= 29
    assert capfd.readouterr().err == ""


def test_only_best_variant_is_downloaded(site_directory):
    (site_directory / "master.m3u8").write_text(
        "#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1,RESOLUTION=160x90\nsmall.m3u8\n"
        "#EXT-X-STREAM-INF:BANDWIDTH=2,RESOLUTION=320x180\nplain.m3u8\n"
    )
    with serve_http(site_directory) as server:
        server.redirects["/a/b/master.m3u8"] = "/master.m3u8"
        assert read_frame_sizes(f"{server.url}/a/b/master.m3u8") == [scenes.FRAME_SIZE]
        assert not [path for path, _ in server.requests if "small" in path]


@given(st.lists(st.integers(1, 10**8), min_size=1, unique=True))
def test_best_variant_has_video_and_highest_bandwidth(bandwidths):
    lines = ["#EXTM3U", '#EXT-X-STREAM-INF:BANDWIDTH=999999999,CODECS="mp4a.40.2"', "audio"]
    for bandwidth in bandwidths:
        lines += [
            f"#EXT-X-STREAM-INF:AVERAGE-BANDWIDTH={10**8 - bandwidth},BANDWIDTH={bandwidth}",
            str(bandwidth),
        ]
    assert select_best_variant("\n".join(lines)) == str(max(bandwidths))


@pytest.mark.parametrize(
    ("playlist", "expected_url"),
    [
        ("#EXT-X-TARGETDURATION:2.5\n#EXTINF:2 id=1,\na.ts", None),
        (
            "#EXT-X-STREAM-INF:RESOLUTION=4x4\na\n#EXT-X-STREAM-INF:BANDWIDTH=9, RESOLUTION=2x2\nb",
            "a",
        ),
    ],
)
def test_variant_selection_accepts_nonconforming_playlists(playlist, expected_url):
    assert select_best_variant(f"#EXTM3U\n{playlist}\n") == expected_url


def test_invalid_variant_attribute_raises_input_error(site_directory):
    (site_directory / "invalid.m3u8").write_text(
        "#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=high\nplain.m3u8\n"
    )
    with (
        serve_http(site_directory) as server,
        pytest.raises(InputError, match="invalid EXT-X-STREAM-INF"),
    ):
        read_frame_sizes(f"{server.url}/invalid.m3u8")


def test_rtsps_and_rtmps_certificates_are_verified(site_directory, clip, tmp_path):
    rtsps, rtmps, pem = find_free_port(), find_free_port(), site_directory / "trusted.pem"
    settings = {"rtmp": "true", "rtspEncryption": "optional", "rtmpEncryption": "strict"}
    for name, port in (("rtsp", rtsps), ("rtmp", rtmps)):
        settings[f"{name}sAddress"] = f"127.0.0.1:{port}"
        settings |= {f"{name}ServerCert": pem, f"{name}ServerKey": pem.with_suffix(".key")}
    with serve_rtsp(clip, find_free_port(), tmp_path, **settings):
        for url in (
            f"rtsps://admin:secret@127.0.0.1:{rtsps}/cam",
            f"rtmps://127.0.0.1:{rtmps}/cam?user=admin&pass=secret",
        ):
            with pytest.raises(InputError, match="isn't trusted"):
                read_frame_sizes(url)
            assert read_frame_sizes(url, ca_file=str(pem), timeout=30) == [scenes.FRAME_SIZE]
            assert read_frame_sizes(url, insecure=True, timeout=30) == [scenes.FRAME_SIZE]


def test_rtmps_credentials_require_insecure():
    with pytest.raises(InputError, match="password only with --insecure"):
        read_frame_sizes(f"rtmps://admin:secret@127.0.0.1:{find_free_port()}/cam")


def test_rtsp_falls_back_to_udp(clip, tmp_path):
    port = find_free_port() & ~1
    ports = {"rtpAddress": f"127.0.0.1:{port}", "rtcpAddress": f"127.0.0.1:{port + 1}"}
    with serve_rtsp(clip, find_free_port(), tmp_path, "udp", **ports) as address:
        assert read_frame_sizes(address, timeout=30) == [scenes.FRAME_SIZE]


@pytest.mark.parametrize("url_path", ["a?token=", "", "a.m3u8?t="])
def test_overlong_url_error_omits_token(url_path):
    with pytest.raises(InputError, match="4000 characters") as raised:
        next(salstream.stream(f"http://127.0.0.1:{find_free_port()}/{url_path}{'secret' * 700}"))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(("name", "cause"), [("none.pem", "no such file"), ("key.txt", "PEM")])
def test_invalid_ca_file_error_names_file_and_cause(site_directory, name, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        salstream.live(
            f"https://127.0.0.1:{find_free_port()}/",
            ca_file=site_directory / name,
            window=False,
            duration=1,
        )


@pytest.mark.parametrize("name", ["cam", "cam.m3u8"])
def test_timeout_is_configurable_and_does_not_delay_shutdown(name):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        url = f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}/{name}"
        with Pipeline(NetworkStream(url, ConnectionSettings(timeout=100)), lambda frame: frame):
            connection, _ = unresponsive_server.accept()
            start_time = time.monotonic()
        assert time.monotonic() - start_time < 50
        connection.close()
        with pytest.raises(InputError, match=r"timed out.*timeout="):
            salstream.live(url, timeout=0.3, window=False, duration=1)
