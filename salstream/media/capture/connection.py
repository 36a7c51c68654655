"""TLS and timeout settings of a live source."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from salstream.errors import InputError, describe_error

if TYPE_CHECKING:  # slow to import, and needed only for URLs
    import ssl

OPEN_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS = 5.0, 3.0


@dataclass(frozen=True)
class ConnectionSettings:
    insecure: bool = False
    ca_file: str | None = None
    """Path of a PEM file that replaces the CA bundle of `certifi`."""
    timeout: float | None = None

    @property
    def open_timeout(self) -> float:
        return self.timeout or OPEN_TIMEOUT_SECONDS

    @property
    def read_timeout(self) -> float:
        return self.timeout or READ_TIMEOUT_SECONDS

    def get_ffmpeg_options(self) -> dict[str, str]:
        # The GnuTLS in PyAV's wheel has no system trust store, so `ca_file` is always set.
        return {"tls_verify": str(int(not self.insecure)), "ca_file": self._get_ca_file()}

    def create_ssl_context(self) -> ssl.SSLContext:
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            return context
        try:
            context.load_verify_locations(self._get_ca_file())
        except ssl.SSLError as error:
            raise InputError(f"{self._get_ca_file()}: contains no PEM certificate") from error
        except OSError as error:
            raise InputError(f"{self._get_ca_file()}: {describe_error(error)}") from error
        return context

    def _get_ca_file(self) -> str:
        import certifi

        return self.ca_file or certifi.where()


def describe_connection_error(error: BaseException) -> str:
    """Return the cause of a connection failure without the URL, which may contain credentials."""
    if reason := getattr(error, "verify_message", None):
        return (
            f"certificate isn't trusted ({reason.rstrip('.')}); if it is self-signed, "
            "use --ca-file or --insecure"
        )
    if isinstance(error, TimeoutError):
        return "timed out; increase --timeout"
    return describe_error(error) if getattr(error, "strerror", None) else "connection failed"
