"""Maps the channels of an audio track to a channel layout that the encoder supports."""

from typing import NamedTuple

import av
import numpy as np

from salstream.arrays import Array

# Layouts without an LFE channel are listed first, because encoders low-pass filter that channel.
_LAYOUTS_BY_CODEC = {
    "aac": "mono stereo 3.0 4.0 quad 5.0 7.0 2.1 3.1 4.1 5.1 6.0 6.1 7.1 octagonal",
    "libopus": "mono stereo 3.0 quad 5.0 5.1 6.1 7.1",
}
_SIDE_TO_BACK_CHANNELS = {"SL": "BL", "SR": "BR"}
_UNNAMED_CHANNEL = "NONE"
_MAX_OPUS_CHANNELS = 255
# The AAC encoder's only layout of 16 full-band channels. It preserves the channel order.
_AAC_16_CHANNEL_LAYOUT = "ambisonic 3"


class ChannelMapping(NamedTuple):
    layout: str
    matrix: Array | None = None
    """Mix matrix of shape (layout channels, source channels), or None for the identity."""
    is_downmixed: bool = False


def map_channels(source: av.AudioLayout, codec: str) -> ChannelMapping:
    """Return the smallest layout of `codec` that has every channel of `source`.

    Falls back to a layout with the same channel count, and then to a stereo downmix.
    """
    source_names = [channel.name for channel in source.channels]
    channel_count = len(source_names)
    layouts = {
        layout: [channel.name for channel in av.AudioLayout(layout).channels]
        for layout in _LAYOUTS_BY_CODEC[codec].split()
    }
    # Side and back channels are interchangeable if a layout has only one of the two pairs.
    aliased_names = (
        source_names
        if "BL" in source_names
        else [_SIDE_TO_BACK_CHANNELS.get(name, name) for name in source_names]
    )
    for layout, target_names in sorted(layouts.items(), key=lambda item: len(item[1])):
        for candidate_names in (source_names, aliased_names):
            if _UNNAMED_CHANNEL not in candidate_names and set(candidate_names) <= set(
                target_names
            ):
                matrix = np.array(
                    [
                        [target_name == name for name in candidate_names]
                        for target_name in target_names
                    ]
                )
                return ChannelMapping(
                    layout, None if candidate_names == target_names else matrix.astype(np.float32)
                )
    # If no layout matches by name, preserve the channel order. Tracks with 6 or 8 channels are
    # almost always surround layouts with an LFE channel.
    for layout, target_names in layouts.items():
        if len(target_names) == channel_count and ("LFE" in target_names) == (
            channel_count in (6, 8)
        ):
            return ChannelMapping(layout)
    if codec == "aac" and channel_count == 16:
        return ChannelMapping(_AAC_16_CHANNEL_LAYOUT)
    if codec == "libopus" and channel_count <= _MAX_OPUS_CHANNELS:
        return ChannelMapping(f"{channel_count} channels")
    return ChannelMapping("stereo", _build_downmix_matrix(source), is_downmixed=True)


def get_audio_encoder_options(codec: str, layout: str) -> dict[str, str]:
    if codec == "aac":
        return {"aac_coder": "fast"}
    if layout in ("mono", "stereo"):
        return {}
    # If FFmpeg selects the mapping family itself, it swaps channels in 5.0 and 6.1.
    return {"mapping_family": "1" if layout in _LAYOUTS_BY_CODEC[codec].split() else "255"}


def _build_downmix_matrix(source: av.AudioLayout) -> Array:
    """Return a (2, channel count) matrix that mixes every channel of `source` to stereo.

    FFmpeg's default downmix drops the channels for which it has no coefficients.
    """
    descriptions = [channel.description for channel in source.channels]
    weights = np.array(
        [
            [opposite_side not in description for description in descriptions]
            for opposite_side in ("right", "left")
        ],
        np.float32,
    )
    return weights / np.sqrt(np.maximum(weights.sum(axis=1, keepdims=True), 1))
