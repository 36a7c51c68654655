"""HTTP client for the playlists, segments and keys that FFmpeg's HLS demuxer requests.

The demuxer's own client is unsuitable. Measured with av 19.2.0 (FFmpeg 9.1), it passes neither
`ca_file` nor `tls_verify` on to segment requests, so trusted HTTPS segments fail verification, and
it follows an HTTPS playlist to plain HTTP segments. It also downloads every variant.

`urllib.request` sends credentials only after a Basic or Digest challenge, and logs no URLs.
"""

import base64
import io
import math
import re
import threading
import urllib.request
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urljoin, urlsplit

import av
import m3u8

from salstream.media.capture.connection import ConnectionSettings, describe_connection_error

_MAX_RESPONSE_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 16
_AUDIO_CODECS = ("mp4a", "ac-3", "ec-3", "opus", "flac")


class _FetchError(Exception):
    """A rejected or canceled request. The message contains no URL."""


class HlsFetcher:
    """Callback for PyAV's `io_open`.

    A failed request returns an empty file, because PyAV prints exceptions raised by the callback.
    """

    def __init__(self, url: str, connection: ConnectionSettings, stop: threading.Event) -> None:
        self.error_message: str | None = None
        """Cause of the first failed request."""
        self._connection, self._stop = connection, stop
        self._password_manager = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        self._opener = urllib.request.OpenerDirector()  # build_opener() would allow file: URLs
        for handler in (
            urllib.request.ProxyHandler(),
            urllib.request.HTTPHandler(),
            urllib.request.HTTPSHandler(context=connection.create_ssl_context()),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPDigestAuthHandler(self._password_manager),
            urllib.request.HTTPBasicAuthHandler(self._password_manager),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.HTTPErrorProcessor(),
            _SchemeValidator(allow_http=connection.insecure or url.lower().startswith("http:")),
        ):
            self._opener.add_handler(handler)

    def __call__(self, url: str, flags: int, options: dict[str, str]) -> io.BytesIO:
        try:
            return io.BytesIO(self._fetch_resource(url, options))
        except _FetchError as error:
            message = str(error)
        except HTTPError as error:
            error.close()
            message = f"HTTP status {error.code}"
        except URLError as error:
            message = describe_connection_error(
                error.reason if isinstance(error.reason, OSError) else error
            )
        except (OSError, HTTPException, ValueError, av.FFmpegError) as error:
            message = describe_connection_error(error)
        self.error_message = self.error_message or message
        return io.BytesIO()

    def _fetch_resource(self, url: str, options: dict[str, str]) -> bytes:
        if url.startswith("crypto+"):
            return _decrypt_segment(
                self._download_url(url.removeprefix("crypto+"), options)[0], options
            )
        content, base_url = self._download_url(url, options)
        if not content.startswith(b"#EXTM3U"):
            return content
        playlist = content.decode(errors="replace")
        if variant_url := select_best_variant(playlist):
            playlist = f"#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=0\n{variant_url}"
        lines = (_resolve_urls(line.strip(), base_url) for line in playlist.splitlines())
        return "\n".join(lines).encode() + b"\n"

    def _download_url(self, url: str, options: dict[str, str]) -> tuple[bytes, str]:
        """Return the response body and the final URL after redirects."""
        if self._stop.is_set():
            raise _FetchError("stopped")
        parts = urlsplit(url)
        anonymous_url = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        if parts.username is not None:
            user, password = unquote(parts.username), unquote(parts.password or "")
            self._password_manager.add_password(
                None, f"{anonymous_url.scheme}://{anonymous_url.netloc}/", user, password
            )
        request = urllib.request.Request(
            quote(anonymous_url.geturl(), safe="%/:=&?~#+!$,;'@()*[]|")
        )
        request.add_header("User-Agent", "salstream")
        start, end = int(options.get("offset", 0)), int(options.get("end_offset", 0))
        if end:
            request.add_header("Range", f"bytes={start}-{end - 1}")
        with self._opener.open(request, timeout=self._connection.open_timeout) as response:
            content = self._read_body(response)
            is_range_ignored = response.status == 200
            return content[start:end] if end and is_range_ignored else content, response.url

    def _read_body(self, response: HTTPResponse) -> bytes:
        content = bytearray()
        while not self._stop.is_set() and (chunk := response.read1(_CHUNK_BYTES)):
            content += chunk
            if len(content) > _MAX_RESPONSE_BYTES:
                raise _FetchError(f"a segment exceeds {_MAX_RESPONSE_BYTES >> 20} MB")
        return bytes(content)


class _SchemeValidator(urllib.request.BaseHandler):
    """Rejects disallowed URL schemes in every request, including redirects."""

    handler_order = 0

    def __init__(self, *, allow_http: bool) -> None:
        self._allow_http = allow_http

    def default_open(self, request: urllib.request.Request) -> None:
        if request.type == "http" and not self._allow_http:
            raise _FetchError(
                "a playlist or redirect points to a URL without TLS; --insecure allows it"
            )
        if request.type not in ("http", "https"):
            raise _FetchError("a playlist or redirect points to a URL that is not http or https")


def select_best_variant(playlist: str) -> str | None:
    """Return the URL of a master playlist's best variant, or None for a media playlist."""

    def should_skip_tag(line: str, *parser_state: object) -> bool:
        return not line.startswith("#EXT-X-STREAM-INF:")  # other tags may be malformed

    try:
        variants = m3u8.parse(playlist, custom_tags_parser=should_skip_tag)["playlists"]
        return max(variants, key=_rank_variant)["uri"] if variants else None
    except ValueError, OverflowError:
        raise _FetchError("the master playlist has an invalid EXT-X-STREAM-INF tag") from None


def _rank_variant(variant: dict[str, Any]) -> tuple[bool, int, int]:
    """Return the sort key (has video, pixel count, bandwidth)."""
    attributes = variant["stream_info"]
    codecs = attributes.get("codecs", "").lower().split(",")
    is_audio_only = all(codec.strip().startswith(_AUDIO_CODECS) for codec in codecs)
    dimensions = attributes.get("resolution", "0").strip('"').lower().split("x")
    return not is_audio_only, math.prod(map(int, dimensions)), attributes.get("bandwidth", 0)


def _resolve_urls(line: str, base_url: str) -> str:
    """Make the URLs in a playlist line absolute, because the demuxer is unaware of redirects.

    This does not use `m3u8.loads`, which rejects playlists that FFmpeg plays, such as one with a
    fractional target duration.
    """
    if line.startswith("#"):
        return re.sub(r'(?<=URI=")[^"]*', lambda match: urljoin(base_url, match[0]), line)
    return line and urljoin(base_url, line)


def _decrypt_segment(content: bytes, options: dict[str, str]) -> bytes:
    """Decrypt AES-128 with FFmpeg's crypto protocol; the standard library has no AES."""
    url = f"crypto:data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
    crypto_options = {
        "key": options["key"],
        "iv": options["iv"],
        "raw_packet_size": str(_CHUNK_BYTES),
    }
    with av.open(url, format="data", options=crypto_options) as container:
        return b"".join(bytes(packet) for packet in container.demux())
