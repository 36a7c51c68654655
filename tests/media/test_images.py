"""HEIC input, size limits of image formats, and invalid paths."""

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

import salstream
from salstream.media.decoding.reader import VideoReader
from salstream.media.images import read_image
from tests.support import scenes
from tests.support.media import compute_mean_difference


@pytest.fixture(scope="module")
def tiled_heic(tmp_path_factory):
    """Return (path, upright image) for a tiled HEIC with EXIF rotation, as an iPhone writes it."""
    upright_image = cv2.GaussianBlur(cv2.resize(scenes.load_person()[0], (100, 150)), (0, 0), 2)
    rotated_image = Image.fromarray(np.rot90(upright_image)[..., ::-1])
    (exif := Image.Exif())[0x0112] = 6
    path = tmp_path_factory.mktemp("photo") / "IMG_0001.HEIC"
    pillow_heif.register_heif_opener()
    rotated_image.save(path, "HEIF", quality=90, tile_size=64, exif=exif.tobytes())
    with av.open(path) as container:
        assert len(container.streams.video) == 6
    return path, upright_image


def test_tiled_heic_decodes_to_one_upright_image(tiled_heic):
    path, upright_image = tiled_heic
    assert compute_mean_difference(read_image(path).to_bgr(), upright_image) < 3
    assert (
        compute_mean_difference(
            read_image(salstream.annotate(path, opacity=0)).to_bgr(), upright_image
        )
        < 4
    )


def test_video_reader_rejects_tiled_heic(tiled_heic):
    with pytest.raises(salstream.InputError, match="a tiled image"):
        VideoReader(tiled_heic[0])


def test_truncated_heic_error_names_file(tiled_heic, tmp_path):
    (path := tmp_path / "cut.heic").write_bytes(tiled_heic[0].read_bytes()[:-300])
    with pytest.raises(salstream.InputError, match=r"cut\.heic: .*corrupt"):
        read_image(path)


def test_image_too_wide_for_webp_raises_and_leaves_no_output(tmp_path):
    cv2.imwrite(source := tmp_path / "in.png", np.zeros((16, 16384, 3), np.uint8))
    with pytest.raises(salstream.OutputError, match=r"out\.webp: .*16383 pixels per side"):
        salstream.annotate(source, tmp_path / "out.webp", method="octonion")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("open_file", [VideoReader, read_image])
@pytest.mark.parametrize(
    ("name", "cause"), [("x" * 300, "too long"), ("loop", "symbolic links"), ("a\0b", "null")]
)
def test_invalid_path_error_reports_cause(tmp_path, open_file, name, cause):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(salstream.InputError, match=cause):
        open_file(tmp_path / name)
