import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from trainer.errors import InputError
from trainer.io.images import is_plain, list_images, read_image, read_mask

GRAY = np.linspace(0, 255, 24).astype(np.uint8).reshape(4, 6)
RGB = np.dstack([GRAY, GRAY[::-1], GRAY // 2])


def create_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def create_swapped_profile():
    """Return sRGB's ICC profile with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("samples", [GRAY, GRAY.astype(np.uint16) * 257])
def test_the_orientation_tag_is_applied_once(tmp_path, suffix, samples):
    Image.fromarray(samples).save(tmp_path / f"a{suffix}", exif=create_exif(6))
    assert (read_image(tmp_path / f"a{suffix}", "L") == np.rot90(GRAY, -1)).all()


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 16])
@pytest.mark.parametrize("name", ["gray.png", "gray.tif", "gray.pgm", "color.png", "color.tif", "color.ppm"])
def test_unscaled_samples_in_16_bits_use_the_whole_range(tmp_path, name, bit_depth):
    expected = RGB if "color" in name else np.dstack([GRAY] * 3)
    samples = expected.astype(np.uint16) << (bit_depth - 8)
    cv2.imwrite(tmp_path / name, samples[..., ::-1] if "color" in name else samples[..., 0])
    assert list_images(tmp_path) == [tmp_path / name]
    assert (read_image(tmp_path / name) == expected).all()
    assert not is_plain(tmp_path / name)


def test_a_dark_frame_keeps_its_sequences_bit_depth(tmp_path):
    cv2.imwrite(tmp_path / "0.5.png", GRAY.astype(np.uint16) * 16)
    cv2.imwrite(tmp_path / "1.png", GRAY.astype(np.uint16) * 2)
    assert (read_image(tmp_path / "1.png", "L") == GRAY // 8).all()


@pytest.mark.parametrize("has_alpha", [False, True])
def test_an_icc_profile_is_converted_to_srgb(tmp_path, has_alpha):
    path = tmp_path / "a.png"
    pixels = np.dstack([RGB, GRAY if has_alpha else np.full_like(GRAY, 255)])
    Image.fromarray(pixels if has_alpha else RGB).save(path, icc_profile=create_swapped_profile(), exif=create_exif(6))
    assert np.abs(read_image(path, "RGBA").astype(int) - np.rot90(pixels[..., [2, 1, 0, 3]], -1)).max() <= 1
    assert (read_image(path, "RGBA", upright=False, convert_color=False) == pixels).all()


def test_an_srgb_profile_changes_nothing(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(RGB).save(tmp_path / "a.png", icc_profile=profile)
    assert is_plain(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png") == RGB).all()


def test_linear_hdr_images_are_encoded_as_srgb(tmp_path):
    cv2.imwrite(tmp_path / "a.hdr", np.full((8, 8, 3), [0.0, 0.216, 2.0], np.float32))
    assert read_image(tmp_path / "a.hdr")[4, 4] == pytest.approx([255, 128, 0], abs=4)


def test_an_hlg_photo_has_white_at_three_quarters(tmp_path):
    image = Image.new("RGB", (64, 64), (191, 191, 191))
    image.save(tmp_path / "a.heic", transfer_characteristics=18, color_primaries=9, quality=-1)
    assert read_image(tmp_path / "a.heic").min() >= 253


@pytest.mark.parametrize(
    ("name", "value"),
    [("a.png", np.uint8(1)), ("a.png", np.uint16(3)), ("a.png", np.uint8([0, 0, 1])), ("a.jpg", np.uint8(255))],
)
def test_any_nonzero_mask_value_is_usable(tmp_path, name, value):
    expected = np.hypot(*np.mgrid[-12:12, -12:12]) < 9
    Image.fromarray(np.multiply.outer(expected, value)).save(tmp_path / name)
    assert (read_mask(tmp_path / name) == expected).all()


@pytest.mark.parametrize("name", ["a.png", "a.ppm", "a.hdr", "a.exr", "a.tif"])
def test_damaged_images_are_refused(tmp_path, name):
    (tmp_path / name).write_bytes(struct.pack("<64I", *range(64)))
    with pytest.raises(InputError, match=name):
        read_image(tmp_path / name)
