"""Configures a video encoder, and converts images to its pixel format."""

from dataclasses import dataclass
from fractions import Fraction

import av
import av.filter
import cv2
from av.container import OutputContainer

from salstream import cpu_quota
from salstream.arrays import Array
from salstream.frame import PlanarImage
from salstream.geometry import Size
from salstream.media.encoding.formats import ContainerFormat, VideoCodec
from salstream.media.yuv import YuvImage, get_planes, get_reformatter

TICKS_PER_SECOND = 90_000
PRESETS = (
    "ultrafast",
    "superfast",
    "veryfast",
    "faster",
    "fast",
    "medium",
    "slow",
    "slower",
    "veryslow",
)
# By default, x264's output depends on the thread count and the CPU, so a batch would differ from
# single runs. These parameters fix the lookahead threads and the motion vector ranges.
_X264_DETERMINISTIC_PARAMS = "cpu-independent=1:lookahead-threads=1:mvrange=64:mvrange-thread=88"
# Each 4K frame in x264's lookahead buffer uses tens of megabytes.
_X264_LOW_MEMORY_PARAMS, _LARGE_FRAME_PIXELS = ":sync-lookahead=0:rc-lookahead=3", 4_000_000


@dataclass(frozen=True)
class EncoderSettings:
    crf: int = 23
    preset: str = "veryfast"
    is_live: bool = False
    """If True, the encoder buffers no frames, so that none are lost if the process is killed."""


def get_video_encoder_options(
    codec: VideoCodec, settings: EncoderSettings, size: Size
) -> dict[str, str]:
    if codec.name == "libx264":
        x264_params = _X264_DETERMINISTIC_PARAMS + _X264_LOW_MEMORY_PARAMS * (
            size[0] * size[1] > _LARGE_FRAME_PIXELS
        )
        extra_options = (
            {"tune": "zerolatency"} if settings.is_live else {"x264-params": x264_params}
        )
        # `VideoWriter` inserts the captions. With `a53cc`, x264 would also write them, but only for
        # unmodified decoded frames.
        return {"crf": str(settings.crf), "preset": settings.preset, "a53cc": "0"} | extra_options
    if codec.name == "libvpx-vp9":
        preset_index = PRESETS.index(settings.preset)
        return {
            "crf": str(min(settings.crf + 8, 63)),
            "b": "0",
            "row-mt": "1",
            "lag-in-frames": "0",
            "deadline": "realtime" if preset_index < 5 else "good",
            "cpu-used": str(min(10 - preset_index, 8)),
        }
    # A fixed quantizer avoids the ProRes encoder's slow quantizer search.
    return (
        {"profile": "4444", "flags": "+qscale", "global_quality": "472"}
        if codec.name == "prores_ks"
        else {}
    )


class VideoEncoder:
    def __init__(
        self,
        output: OutputContainer,
        container_format: ContainerFormat,
        first_image: PlanarImage,
        frame_rate: float,
        settings: EncoderSettings,
    ) -> None:
        codec = (
            container_format.alpha_codec
            if first_image.alpha is not None and container_format.alpha_codec
            else container_format.video_codec
        )
        width, height = first_image.size
        self._size: Size = (
            first_image.size if codec.name == "gif" else (width + width % 2, height + height % 2)
        )
        self._pixel_format = codec.pixel_format
        self._palette_graph: av.filter.Graph | None = None
        nominal_rate = Fraction(frame_rate).limit_denominator(1001)
        self.stream: av.VideoStream = output.add_stream(
            codec.name, nominal_rate, get_video_encoder_options(codec, settings, self._size)
        )  # type: ignore[assignment]
        context = self.stream.codec_context
        context.width, context.height = self._size
        context.pix_fmt = codec.pixel_format
        context.time_base = self.stream.time_base = Fraction(1, TICKS_PER_SECOND)
        context.thread_type = "SLICE" if settings.is_live else "AUTO"
        context.thread_count = min(cpu_quota.get_available_cores(), 16)
        if codec.name != "gif":
            YuvImage.from_image(first_image).color_spec.apply_tags(context)

    def encode_image(
        self, image: PlanarImage | None, pts: int = 0
    ) -> list[av.Packet[av.VideoStream]]:
        """Encode `image` at `pts`, in units of 1 / `TICKS_PER_SECOND`. None flushes the encoder."""
        if image is None:
            return self.stream.encode(None)
        frame = self._convert_to_av_frame(image)
        frame.pts, frame.time_base, frame.pict_type = (
            pts,
            Fraction(1, TICKS_PER_SECOND),
            av.video.frame.PictureType.NONE,
        )
        return self.stream.encode(
            self._apply_palette(frame) if self._pixel_format == "pal8" else frame
        )

    def _convert_to_av_frame(self, image: PlanarImage) -> av.VideoFrame:
        if self._pixel_format == "pal8":
            bgra: Array = cv2.cvtColor(image.to_bgr(), cv2.COLOR_BGR2BGRA)
            return av.VideoFrame.from_ndarray(bgra, "bgra")
        yuv = YuvImage.from_image(image)
        if self._pixel_format == "yuv420p" and image.size == self._size:
            return yuv.av_frame
        frame = av.VideoFrame(
            *self._size, "yuv420p" if self._pixel_format == "yuv420p" else "yuva420p"
        )
        yuv.color_spec.apply_tags(frame)
        for source, target in zip([*yuv.planes, image.alpha], get_planes(frame), strict=False):
            assert source is not None
            _copy_with_padding(target, source)
        return get_reformatter("encoder").reformat(frame, format=self._pixel_format, threads=1)

    def _apply_palette(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Quantize `frame` with its own palette. A global palette would need the entire video."""
        if self._palette_graph is None:
            graph = self._palette_graph = av.filter.Graph()
            graph.threads = 1
            source = graph.add_buffer(
                width=frame.width,
                height=frame.height,
                format=frame.format,
                time_base=frame.time_base,
            )
            split, palette_use = (
                graph.add("split"),
                graph.add("paletteuse", "new=1:dither=bayer:bayer_scale=4"),
            )
            downscale = graph.add("scale", "w=min(iw\\,320):h=min(ih\\,320):flags=neighbor")
            graph.link_nodes(source, split, palette_use, graph.add("buffersink"))
            split.link_to(downscale, 1)
            downscale.link_to(palette_generator := graph.add("palettegen", "stats_mode=single"))
            palette_generator.link_to(palette_use, 0, 1)
            graph.configure()
        self._palette_graph.vpush(frame)
        return self._palette_graph.vpull()


def _copy_with_padding(target: Array, source: Array) -> None:
    """Copy `source` into `target`, replicating the last row or column: 4:2:0 needs even sizes."""
    padding_rows, padding_columns = (
        target_side - source_side
        for target_side, source_side in zip(target.shape, source.shape, strict=True)
    )
    cv2.copyMakeBorder(source, 0, padding_rows, 0, padding_columns, cv2.BORDER_REPLICATE, target)
