"""Download and checksum verification of the pretrained encoder of `semantic`."""

import hashlib
from functools import cache
from pathlib import Path

from salstream.arrays import Array
from salstream.errors import SetupError, describe_error, import_extra
from salstream.models.onnx_session import OnnxModel
from salstream.models.packaged import WEIGHTS_DIRECTORY

ENCODER_REPOSITORY = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
ENCODER_FILENAME = "model.safetensors"
ENCODER_SHA256 = "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4"
_MANUAL_DOWNLOAD_HINT = (
    f"save https://huggingface.co/{ENCODER_REPOSITORY}/resolve/main/{ENCODER_FILENAME} "
    "in a directory and pass that as --model-dir (in Python, model_dir)"
)


@cache
def load_semantic_model(model_dir: Path | None) -> OnnxModel:
    return OnnxModel(
        WEIGHTS_DIRECTORY / "semantic-appearance.onnx",
        load_encoder_tensors(fetch_encoder_file(model_dir)),
    )


def load_encoder_tensors(path: Path) -> dict[str, Array]:
    """Return the encoder tensors in `path`, keyed by the graph's external initializer names."""
    tensors = import_extra("safetensors.numpy", "semantic").load_file(path)
    unused_prefixes = ("classifier", "conv_head", "norm_head")
    return {
        f"network.encoder.{name}": tensor
        for name, tensor in tensors.items()
        if tensor.ndim and not name.startswith(unused_prefixes)
    }


def fetch_encoder_file(model_dir: Path | None) -> Path:
    """Return the path of the verified encoder file, or raise `SetupError`.

    The file is read from `model_dir` if given, else from the Hugging Face cache or by download.
    """
    path = Path(model_dir) / ENCODER_FILENAME if model_dir else _fetch_from_hub()
    try:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise SetupError(f"{path}: {describe_error(error)}; {_MANUAL_DOWNLOAD_HINT}") from error
    if digest != ENCODER_SHA256:
        raise SetupError(  # a path in the Hugging Face cache is a symlink, so resolve it
            f"{path.resolve()}: SHA-256 checksum mismatch (corrupt file or wrong model); "
            f"delete it, or {_MANUAL_DOWNLOAD_HINT}"
        )
    return path


def _fetch_from_hub() -> Path:
    hub = import_extra("huggingface_hub", "semantic")
    cached_path = hub.try_to_load_from_cache(ENCODER_REPOSITORY, ENCODER_FILENAME)
    if isinstance(cached_path, str):
        return Path(cached_path)
    try:
        # Offline, this request fails immediately, whereas the download retries for about 30 s.
        hub.get_hf_file_metadata(hub.hf_hub_url(ENCODER_REPOSITORY, ENCODER_FILENAME))
        return Path(hub.hf_hub_download(ENCODER_REPOSITORY, ENCODER_FILENAME))
    except Exception as error:  # huggingface_hub propagates its HTTP client's exceptions
        raise SetupError(
            f"can't download the encoder of --method semantic: "
            f"connect to the internet for the first run, or {_MANUAL_DOWNLOAD_HINT}"
        ) from error
