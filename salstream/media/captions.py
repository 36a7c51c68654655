"""Closed captions (CEA-608 and CEA-708), which are embedded in each frame of a video stream."""

import re

import av
from av.sidedata.sidedata import SideDataContainer

# H.264 start code, and the NAL unit type of supplemental enhancement information (SEI).
_SEI_NAL_PREFIX = b"\0\0\0\x01\x06"
_REGISTERED_USER_DATA_TYPE = b"\x04"
_ATSC_CAPTION_HEADER = b"\xb5\x00\x31GA94\x03"
_MAX_PAYLOAD_BYTES = 31 * 3


def extract_captions(frame: av.VideoFrame) -> bytes:
    """Return the A/53 caption data of `frame`, or empty bytes if it has none."""
    # `frame.side_data` creates a reference cycle, which keeps the frame alive until the next
    # garbage collection.
    side_data = SideDataContainer(frame).get("A53_CC")  # type: ignore[call-arg]
    return b"" if side_data is None else bytes(side_data)


def has_caption_text(captions: bytes) -> bool:
    """Return True if `captions` contains more than padding.

    Broadcasts without captions still contain padding. Each triple is a flags byte followed by two
    character bytes.
    """
    triples = zip(captions[::3], captions[1::3], captions[2::3], strict=False)
    return any(
        flags & 4 and (first_byte | second_byte) & 0x7F
        for flags, first_byte, second_byte in triples
    )


def encode_caption_sei(captions: bytes) -> bytes:
    """Return `captions` as SEI NAL units (ATSC A/72), to be prepended to a frame's packet."""
    nal_units = b""
    for offset in range(0, len(captions), _MAX_PAYLOAD_BYTES):
        payload = captions[offset : offset + _MAX_PAYLOAD_BYTES]
        message = _ATSC_CAPTION_HEADER + bytes([0x40 | len(payload) // 3, 0xFF]) + payload + b"\xff"
        body = _REGISTERED_USER_DATA_TYPE + bytes([len(message)]) + message + b"\x80"
        # Insert emulation prevention bytes, so that `body` contains no start code.
        nal_units += _SEI_NAL_PREFIX + re.sub(b"\0\0(?=[\0-\x03])", b"\0\0\x03", body)
    return nal_units
