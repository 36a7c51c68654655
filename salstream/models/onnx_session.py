"""ONNX Runtime sessions for the packaged models."""

import logging
import os
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from salstream.arrays import Array
from salstream.errors import SetupError, describe_error
from salstream.models.packaged import WEIGHTS_DIRECTORY
from salstream.models.schema import SCHEMA

# ONNX Runtime's wheels send telemetry to Microsoft by default. Disabling it takes this variable
# before the import and, on Windows, a call. Training and benchmarks must also import `onnxruntime`
# from this module.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as onnxruntime

onnxruntime.disable_telemetry_events()


log = logging.getLogger(__name__)
_GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "DmlExecutionProvider")
_CPU_PROVIDER = "CPUExecutionProvider"


class OnnxModel:
    """A thread-safe ONNX model, called with its inputs as positional arguments."""

    def __init__(
        self, path: Path, external_initializers: Mapping[str, Array] | None = None
    ) -> None:
        """`external_initializers` holds tensors that the graph references but omits."""
        options = onnxruntime.SessionOptions()
        # The graphs are too small to benefit from more threads, and other stages need the cores.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        gpu_providers = []
        if external_initializers:
            self._initializer_values = [
                onnxruntime.OrtValue.ortvalue_from_numpy(tensor)
                for tensor in external_initializers.values()
            ]
            options.add_external_initializers(list(external_initializers), self._initializer_values)
            gpu_providers = [
                name for name in _GPU_PROVIDERS if name in onnxruntime.get_available_providers()
            ]
            options.enable_mem_pattern = not gpu_providers  # unsupported by DirectML
        self._session = _create_session(path.read_bytes(), options, gpu_providers)
        if self._session.get_modelmeta().custom_metadata_map.get("schema") != SCHEMA:
            raise SetupError(
                f"{path}: schema mismatch: the model was trained on other cues; retrain it"
            )
        self._input_names = [value.name for value in self._session.get_inputs()]
        # DirectML does not support concurrent runs of one session.
        self._run_lock = (
            nullcontext() if len(self._session.get_providers()) == 1 else threading.Lock()
        )

    def __call__(self, *inputs: Array) -> list[Array]:
        """Run inference. `inputs` and the outputs have no batch axis."""
        feed = {name: value[None] for name, value in zip(self._input_names, inputs, strict=True)}
        with self._run_lock:
            return [output[0] for output in self._session.run(None, feed)]


def _create_session(graph: bytes, options: Any, gpu_providers: list[str]) -> Any:
    """Create a session on `gpu_providers`, or on the CPU if that fails.

    ONNX Runtime's own fallback is disabled because it prints to stdout, which carries results.
    """
    if gpu_providers:
        try:
            return onnxruntime.InferenceSession(
                graph, options, [*gpu_providers, _CPU_PROVIDER], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            log.warning(
                "GPU initialization failed, falling back to the CPU: %s", describe_error(error)
            )
    return onnxruntime.InferenceSession(graph, options, [_CPU_PROVIDER], enable_fallback=False)


@cache
def load_packaged_model(name: str) -> OnnxModel:
    return OnnxModel(WEIGHTS_DIRECTORY / f"{name}.onnx")
