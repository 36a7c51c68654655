"""Normalizes the size, orientation, color space and interlacing of decoded frames."""

import struct
from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
import av.filter
import cv2
import numpy as np
from av.rational import AVRational
from av.video.reformatter import ColorRange, Interpolation

from salstream.errors import InputError
from salstream.geometry import Size
from salstream.media.container import check_image_size
from salstream.media.decoding import hdr
from salstream.media.yuv import BT709, BT2020, UNSPECIFIED, ColorSpec, YuvImage, get_reformatter

_RGB, _PAL, _NTSC, _DOLBY_IPT = 0, 5, 6, 15
_SUPPORTED_MATRICES = {BT709, 4, _PAL, _NTSC, 7, BT2020}


class FrameNormalizer:
    """Converts frames to upright, square-pixel SDR in the first frame's size and color space."""

    def __init__(self, name: str, first_frame: av.VideoFrame, pixel_aspect: AVRational) -> None:
        aspect = pixel_aspect if pixel_aspect and 1 / 8 <= pixel_aspect <= 8 else 1
        self._unrotated_size: Size = max(round(first_frame.width * aspect), 1), first_frame.height
        check_image_size(name, self._unrotated_size)
        self._is_transposed, self._flip_code = _read_orientation(first_frame)
        if _is_dolby_vision_5(first_frame):
            raise InputError(
                f"{name}: Dolby Vision profile 5 is not supported, as it would decode to green and "
                "purple; export it as HDR10, HLG or SDR"
            )
        self._untagged_matrix = (
            BT709 if first_frame.width >= 1280 or first_frame.height > 576 else _NTSC
        )
        self._color_spec = ColorSpec()
        if first_frame.color_trc not in (hdr.TRANSFER_PQ, hdr.TRANSFER_HLG) and not _is_rgb(
            first_frame
        ):
            self._color_spec = _infer_color_spec(first_frame, self._untagged_matrix)

    def normalize_frame(self, frame: av.VideoFrame) -> YuvImage:
        is_hdr = frame.color_trc in (hdr.TRANSFER_PQ, hdr.TRANSFER_HLG)
        if _is_rgb(frame):
            frame.colorspace = _RGB
        elif frame.colorspace not in _SUPPORTED_MATRICES:
            frame.colorspace = BT2020 if is_hdr else self._untagged_matrix
        if is_hdr:
            frame = hdr.tone_map_frame(
                self._convert_frame(frame, "yuv420p10le", BT2020), frame.color_trc
            ).av_frame
        return self._apply_orientation(
            YuvImage(
                self._convert_frame(frame, "yuv420p", self._color_spec.matrix), self._color_spec
            )
        )

    def _convert_frame(self, frame: av.VideoFrame, pixel_format: str, matrix: int) -> av.VideoFrame:
        has_same_matrix = frame.colorspace == matrix
        is_full_range = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
        if (
            has_same_matrix
            and not is_full_range
            and (frame.format.name, frame.width, frame.height)
            == (pixel_format, *self._unrotated_size)
        ):
            return frame
        # PyAV uses swscale's matrix names, which include only one of the two BT.601 codes.
        target_matrix = (
            None if has_same_matrix else matrix if matrix in (BT709, 4, 7, BT2020) else _PAL
        )
        return get_reformatter(pixel_format).reformat(
            frame,
            *self._unrotated_size,
            pixel_format,
            dst_colorspace=target_matrix,
            interpolation=Interpolation.BICUBIC,
            src_color_range=ColorRange.JPEG if is_full_range else None,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )

    def _apply_orientation(self, image: YuvImage) -> YuvImage:
        if not self._is_transposed and self._flip_code is None:
            return image
        width, height = image.size
        oriented = image.allocate_like((height, width) if self._is_transposed else (width, height))
        for source, target in zip(image.planes, oriented.planes, strict=True):
            if self._is_transposed:
                cv2.transpose(source, target)
            if self._flip_code is not None:
                cv2.flip(target if self._is_transposed else source, self._flip_code, target)
        return oriented


def _infer_color_spec(frame: av.VideoFrame, untagged_matrix: int) -> ColorSpec:
    """Return the color space of `frame`. Missing tags are inferred from its size, as in mpv."""
    matrix = frame.colorspace if frame.colorspace in _SUPPORTED_MATRICES else untagged_matrix
    primaries = BT2020 if matrix == BT2020 else BT709
    if matrix in (_PAL, _NTSC) and untagged_matrix != BT709:
        primaries = {576: _PAL, 480: _NTSC, 486: _NTSC}.get(frame.height, BT709)

    def get_valid_code(code: int, default_code: int) -> int:
        return code if 0 < code < 23 and code not in (UNSPECIFIED, 3) else default_code

    return ColorSpec(
        matrix,
        get_valid_code(frame.color_primaries, primaries),
        get_valid_code(frame.color_trc, BT709),
    )


def _is_dolby_vision_5(frame: av.VideoFrame) -> bool:
    """Return True for Dolby Vision profile 5, the only profile whose base layer is not YUV."""
    if (side_data := frame.side_data.get("DOVI_METADATA")) is None:
        return frame.colorspace == _DOLBY_IPT
    # FFmpeg's AVDOVIMetadata starts with the offset of its AVDOVIRpuDataHeader.
    data = bytes(side_data)
    header = data[struct.unpack_from("N", data)[0] :]
    rpu_profile, is_full_range = header[4], header[10]
    return rpu_profile == 0 and bool(is_full_range)


def _is_rgb(frame: av.VideoFrame) -> bool:
    return frame.format.is_rgb or frame.format.has_palette


def _read_orientation(frame: av.VideoFrame) -> tuple[bool, int | None]:
    """Return (whether to transpose, `cv2.flip` code to apply afterwards or None) for `frame`.

    The display matrix is read directly, because `frame.rotation` does not include mirroring.
    """
    data = frame.side_data.get("DISPLAYMATRIX")
    if data is None:
        return False, None
    # The matrix maps (x, y) to (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(bytes(data), np.int32)[:5].tolist()
    is_transposed = abs(b) > abs(a)
    flip_x, flip_y = (c < 0, b < 0) if is_transposed else (a < 0, d < 0)
    return is_transposed, {(True, True): -1, (True, False): 1, (False, True): 0}.get(
        (flip_x, flip_y)
    )


def deinterlace_frames(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Yield one output frame per input frame. Filtering starts at the first interlaced frame."""
    graph, input_format = None, None
    for frame in frames:
        if graph and input_format != (frame.width, frame.height, frame.format.name):
            yield from _filter_frame(graph, None)
            graph = None
        if not graph and frame.interlaced_frame and min(frame.width, frame.height) >= 8:
            graph, input_format = (
                _create_deinterlace_graph(frame),
                (frame.width, frame.height, frame.format.name),
            )
        yield from _filter_frame(graph, frame) if graph else [frame]
    if graph:
        yield from _filter_frame(graph, None)


def _create_deinterlace_graph(frame: av.VideoFrame) -> av.filter.Graph:
    graph = av.filter.Graph()
    graph.threads = 1
    time_base = frame.time_base or Fraction(1)
    buffer_arguments = (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base={time_base}"
    )
    graph.link_nodes(
        graph.add(
            "buffer", f"{buffer_arguments}:colorspace={frame.colorspace}:range={frame.color_range}"
        ),
        graph.add("bwdif", "mode=send_frame:deint=interlaced"),
        graph.add("buffersink"),
    ).configure()
    return graph


def _filter_frame(graph: av.filter.Graph, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
    """Push `frame` into `graph`, or None to flush it, and yield the available output frames."""
    graph.vpush(frame)
    while True:
        try:
            yield graph.vpull()
        except BlockingIOError, EOFError:
            return
