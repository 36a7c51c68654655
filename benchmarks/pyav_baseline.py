"""Decode and transcode baselines that use only PyAV, on all cores.

pyav_baseline.py VIDEO          decodes VIDEO
pyav_baseline.py VIDEO OUTPUT   transcodes VIDEO with salstream's default `crf` and preset
"""

import sys

import av


def decode_video(source: object) -> None:
    with av.open(str(source)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def transcode_video(source: object, output: object) -> None:
    with av.open(str(source)) as input_container, av.open(str(output), "w") as output_container:
        input_stream = input_container.streams.video[0]
        output_stream = output_container.add_stream(
            "libx264", input_stream.average_rate, {"crf": "23", "preset": "veryfast"}
        )
        decoder, encoder = input_stream.codec_context, output_stream.codec_context
        encoder.width, encoder.height = decoder.width, decoder.height
        decoder.thread_type = encoder.thread_type = "AUTO"
        encoder.thread_count = 0
        for frame in input_container.decode(input_stream):
            frame.pict_type = av.video.frame.PictureType.NONE
            output_container.mux(output_stream.encode(frame))
        output_container.mux(output_stream.encode())


if __name__ == "__main__":
    (transcode_video if sys.argv[2:] else decode_video)(*sys.argv[1:])
