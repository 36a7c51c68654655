"""The registry of named methods. To add a method, add its loader to `_LOADERS`.

Loaders import their dependencies lazily, because ONNX Runtime and scikit-image are slow to import.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from salstream.errors import OptionError
from salstream.methods.protocol import MethodFactory


def _load_fused(model_dir: Path | None) -> MethodFactory:
    from salstream.methods.fused import FusedMethod
    from salstream.models.onnx_session import load_packaged_model

    return partial(
        FusedMethod, load_packaged_model("fused-appearance"), load_packaged_model("fusion")
    )


def _load_semantic(model_dir: Path | None) -> MethodFactory:
    from salstream.methods.semantic import SemanticMethod
    from salstream.models.downloads import load_semantic_model
    from salstream.models.onnx_session import load_packaged_model

    return partial(SemanticMethod, load_semantic_model(model_dir), load_packaged_model("fusion"))


def _load_octonion(model_dir: Path | None) -> MethodFactory:
    from salstream.methods.octonion import OctonionMethod

    return OctonionMethod


def _load_objectness(model_dir: Path | None) -> MethodFactory:
    from salstream.methods.objectness import ObjectnessMethod
    from salstream.models.packaged import load_packaged_bing

    return partial(ObjectnessMethod, load_packaged_bing())


_LOADERS: dict[str, Callable[[Path | None], MethodFactory]] = {
    "fused": _load_fused,
    "semantic": _load_semantic,
    "octonion": _load_octonion,
    "objectness": _load_objectness,
}
METHOD_NAMES = tuple(_LOADERS)
DEFAULT_METHOD = "fused"


def load_method(name: str, model_dir: Path | None = None) -> MethodFactory:
    """Return the factory of the method `name`.

    Weights are loaded now, so that a missing model raises `SetupError` before the first frame.
    """
    if name not in METHOD_NAMES:
        raise OptionError(f"method must be one of {', '.join(METHOD_NAMES)}, not {name!r}")
    return _LOADERS[name](model_dir)
