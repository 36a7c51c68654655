"""Copies the packets of a track without re-encoding."""

from contextlib import suppress
from fractions import Fraction

import av
from av.container import OutputContainer

from salstream.media.container import AnyPacket


class PacketCopier:
    """Muxes packets with unchanged data and new, strictly increasing timestamps."""

    def __init__(self, source: av.stream.Stream, output: OutputContainer) -> None:
        self._output = output
        self.stream = output.add_stream_from_template(source, opaque=True)
        self._time_base = source.time_base or Fraction(1)
        self._last_pts: int | None = None
        # At least one unit of the output's time base, which is 1 ms in Matroska.
        self._min_pts_step = max(round(0.001 / self._time_base), 1)

    def copy_packet(self, packet: AnyPacket, time: float, duration: float | None = None) -> None:
        """Mux `packet` at the output `time`, with an optional new `duration`, both in seconds.

        The same packet may be copied more than once.
        """
        packet.time_base = self._time_base
        if duration is not None:
            packet.duration = round(duration / self._time_base)
        pts = round(time / self._time_base)
        if self._last_pts is not None:
            pts = max(pts, self._last_pts + self._min_pts_step)
        packet.pts = packet.dts = self._last_pts = pts
        packet.stream = self.stream
        with suppress(av.InvalidDataError, av.PatchWelcomeError):  # a corrupt ADTS header
            self._output.mux(packet)
