"""Loading, verification and error messages for the encoder of `semantic`."""

import os
import shutil

import numpy as np
import pytest

import salstream
from salstream.models import downloads
from salstream.models.packaged import WEIGHTS_DIRECTORY
from tests.support import scenes
from tests.support.processes import assert_one_line_error, find_free_port, run_cli


@pytest.mark.parametrize("method", ["semantic"], indirect=True)
def test_model_dir_gives_the_same_map_as_the_downloaded_encoder(method, tmp_path):
    shutil.copy(downloads.fetch_encoder_file(None), tmp_path / downloads.ENCODER_FILENAME)
    image, _ = next(scenes.generate_crossing_frames(1))
    np.testing.assert_array_equal(
        salstream.saliency(image, method, model_dir=tmp_path), salstream.saliency(image, method)
    )


def test_corrupt_encoder_file_raises_checksum_error(tmp_path):
    (tmp_path / downloads.ENCODER_FILENAME).write_bytes(b"something else")
    with pytest.raises(salstream.SetupError, match="checksum mismatch"):
        salstream.Estimator("semantic", model_dir=tmp_path)


def test_offline_cache_miss_prints_one_line_with_download_instructions(clip, tmp_path):
    offline_environment = os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{find_free_port()}",
        "HF_HUB_CACHE": str(tmp_path),
    }
    assert_one_line_error(
        run_cli("annotate", clip, "--method", "semantic", env=offline_environment),
        1,
        "--model-dir",
        downloads.ENCODER_REPOSITORY,
    )


def test_packaged_weights_are_small_and_exclude_the_encoder():
    assert sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.glob("fus*")) < 5e6
    # The encoder alone is 5 MB.
    assert (WEIGHTS_DIRECTORY / "semantic-appearance.onnx").stat().st_size < 2e6
