"""HTTP, HTTPS and RTSP test servers on the loopback interface, and self-signed certificates."""

import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import is_listening, require_program, start_process, wait_until


def create_certificate(directory, name, subject_alt_name="IP:127.0.0.1"):
    """Write the self-signed certificate `name`.pem and `name`.key. Return the former's path."""
    certificate_path = directory / f"{name}.pem"
    subprocess.run(
        [
            require_program("openssl"),
            *("req", "-x509", "-nodes", "-days", "2"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-subj", f"/CN={name}", "-addext", f"subjectAltName={subject_alt_name}"),
            *("-keyout", certificate_path.with_suffix(".key"), "-out", certificate_path),
        ],
        check=True,
        capture_output=True,
    )
    return certificate_path


def _wrap_with_tls(connection, certificate_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, certificate_path.with_suffix(".key"))
    return context.wrap_socket(connection, server_side=True)


class _FileRequestHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        server, authorization = self.server, self.headers["Authorization"]
        server.requests.append((self.path, authorization))
        if server.password and authorization != server.password:
            self._send_empty_response(401, "WWW-Authenticate", 'Basic realm="camera"')
        elif self.path in server.redirects:
            self._send_empty_response(302, "Location", server.redirects[self.path])
        else:
            super().do_GET()

    def _send_empty_response(self, status, header_name, header_value):
        self.send_response(status)
        self.send_header(header_name, header_value)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


class _FileServer(ThreadingHTTPServer):
    password = None

    def finish_request(self, connection, address):
        with suppress(OSError):
            paths = self.certificate_paths
            if not paths:
                return super().finish_request(connection, address)
            certificate_path = paths.pop(0) if len(paths) > 1 else paths[0]
            with _wrap_with_tls(connection, certificate_path) as tls_connection:
                return super().finish_request(tls_connection, address)


@contextmanager
def serve_http(directory, *certificate_paths):
    """Serve `directory` and yield the server: HTTPS if `certificate_paths` are given, else HTTP.

    Each connection uses the next certificate; the last one is reused. The server has `url`,
    `requests` (received (path, Authorization header) pairs), `redirects` (path -> location) and
    `password` (the required Authorization header, or None).
    """
    handler = partial(_FileRequestHandler, directory=directory)
    with _FileServer(("127.0.0.1", 0), handler) as server:
        server.certificate_paths = list(certificate_paths)
        server.requests, server.redirects = [], {}
        server.url = f"http{'s' if certificate_paths else ''}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serve_rtsp(clip_path, port, directory, transport="tcp", **settings):
    """Run MediaMTX in `directory`, publish `clip_path` in a loop with FFmpeg, and yield the URL.

    `settings` override entries of the MediaMTX configuration.
    """
    settings = {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": f"[{transport}]",
        "authInternalUsers": (
            "[{user: admin, pass: secret, permissions: [{action: publish}, {action: read}]}]"
        ),
        "paths": "{cam: }",
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), "false"),
    } | settings
    config_path = directory / "mediamtx.yml"
    config_path.write_text("".join(f"{key}: {value}\n" for key, value in settings.items()))
    url = f"rtsp://admin:secret@127.0.0.1:{port}/cam"
    input_options = "-v error -nostdin -re -stream_loop -1 -i"
    output_options = (
        "-an -c:v libx264 -preset ultrafast -tune zerolatency -g 15 -f rtsp "
        f"-rtsp_transport {transport}"
    )
    ffmpeg_arguments = *input_options.split(), clip_path, *output_options.split(), url
    with ExitStack() as stack:
        server = stack.enter_context(
            start_process(require_program("mediamtx"), config_path, cwd=directory)
        )
        wait_until(lambda: is_listening(port))
        stack.enter_context(start_process(require_program("ffmpeg"), *ffmpeg_arguments))
        assert any("is publishing" in line for line in server.stdout)
        yield url
