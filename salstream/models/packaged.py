"""The model weights included in the package."""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np

from salstream.models.bing import BingModel

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")


@cache
def compute_weights_fingerprint() -> str:
    """Return a SHA-256 over the name and content of every file in `WEIGHTS_DIRECTORY`."""
    checksum = hashlib.sha256()
    for path in sorted(WEIGHTS_DIRECTORY.rglob("[!.]*")):
        if path.is_file():
            checksum.update(path.relative_to(WEIGHTS_DIRECTORY).as_posix().encode())
            checksum.update(hashlib.sha256(path.read_bytes()).digest())
    return checksum.hexdigest()


@cache
def load_packaged_bing() -> BingModel:
    parameters = json.loads((WEIGHTS_DIRECTORY / "bing.json").read_bytes())
    return BingModel(**{name: np.array(values) for name, values in parameters.items()})
