"""Image files, to and from 8-bit sRGB arrays."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, UInt8, UInt16
from PIL import ExifTags, Image, ImageOps
from pillow_heif import register_heif_opener

from trainer.errors import reading
from trainer.io.color import HDR_TRANSFERS, MAX_SAMPLE, convert_hdr_to_srgb, create_icc_transform, encode_srgb

register_heif_opener()

LINEAR_SUFFIXES = {".exr", ".hdr"}
SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".heic", ".heif", ".avif", ".tif", ".tiff", ".bmp"}
SUFFIXES |= {".ppm", ".pgm", ".pnm", *LINEAR_SUFFIXES}
BIT_DEPTHS = (8, 10, 12, 14, 16)
BIT_DEPTH_SAMPLE_COUNT = 8
TIFF_BITS_PER_SAMPLE = 258


def name_order(name: object) -> list[str | float]:
    """A sort key under which frame9 comes before frame10."""
    return [float(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(name).lower()))]


def visible(folder: Path) -> list[Path]:
    """A folder's entries in name order, without those that file managers hide."""
    return sorted((path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))), key=name_order)


def list_images(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() in SUFFIXES]


def _decode_linear_image(path: Path) -> Image.Image:
    """Decode an OpenEXR or Radiance file, whose samples are linear light."""
    import av

    with reading(path, "a picture", av.FFmpegError), path.open("rb") as file, av.open(file, "r") as container:
        frames = list(container.decode(video=0))
        if not frames:
            raise ValueError("it holds no image")
        return Image.fromarray(encode_srgb(np.nan_to_num(frames[0].to_ndarray(format="gbrpf32le"))))


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    with (
        reading(path, "a picture", Image.DecompressionBombError, SyntaxError, cv2.error),
        _decode_linear_image(path) if path.suffix.lower() in LINEAR_SUFFIXES else Image.open(path) as image,
    ):
        yield image


def stored_size(path: Path) -> tuple[int, int]:
    """Width and height of the pixels as stored, whatever the orientation tag says."""
    with _open_image(path) as image:
        return image.size


def is_turned(path: Path) -> bool:
    """Whether it has a rotation tag, which some programs apply and others ignore."""
    with _open_image(path) as image:
        return image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)


def is_plain(path: Path) -> bool:
    """Whether every program reads this file as `read_image` does."""
    with _open_image(path) as image:
        profile = image.info.get("icc_profile")
        return (
            image.format in ("JPEG", "PNG")
            and image.mode in ("RGB", "L")
            and not _has_truncated_color(image)
            and not (profile and create_icc_transform(profile, image.mode))
            and not is_turned(path)
        )


def _has_truncated_color(image: Image.Image) -> bool:
    """Whether the unloaded `image` has 16-bit color samples, of which Pillow would keep only the high byte."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(TIFF_BITS_PER_SAMPLE, 8)) == 16)
    arguments = str([tile.args for tile in getattr(image, "tile", None) or ()])
    return image.format in ("PNG", "PPM") and (";16" in arguments or str(MAX_SAMPLE) in arguments)


def _read_wide_samples(path: Path, image: Image.Image) -> UInt16[np.ndarray, "height width *channel"] | None:
    """Return gray, RGB or RGBA samples as stored if they have more than 8 bits."""
    if image.mode.startswith("I"):
        return np.asarray(image).clip(0, MAX_SAMPLE).astype(np.uint16)
    if not _has_truncated_color(image):
        return None
    samples = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise ValueError("its 16-bit samples are damaged")
    return samples if samples.ndim == 2 else samples[..., [2, 1, 0, 3][: samples.shape[2]]]


def _get_color_maximum(samples: np.ndarray) -> int:
    return int(np.atleast_3d(samples)[..., :3].max())


def _get_sequence_key(path: Path) -> str:
    return re.sub(r"[\d.]+", "#", path.name)


@lru_cache(64)
def _find_sequence_maximum(directory: Path, sequence_key: str, modified_ns: int) -> int:
    """Return the largest sample in a few images of a sequence. `modified_ns` invalidates the cache."""
    paths = [path for path in list_images(directory) if _get_sequence_key(path) == sequence_key]
    maximum = 0
    for path in paths[:: len(paths) // BIT_DEPTH_SAMPLE_COUNT + 1]:
        with _open_image(path) as image:
            samples = _read_wide_samples(path, image)
        maximum = max(maximum, 0 if samples is None else _get_color_maximum(samples))
    return maximum


def _reduce_to_bytes(path: Path, samples: np.ndarray) -> np.ndarray:
    """Machine-vision cameras store 10 to 14 bits unscaled in 16, and do not say so.

    The bit depth is the least that holds the whole numbered sequence, so that a dark frame is not brightened.
    """
    sequence_maximum = _find_sequence_maximum(path.parent, _get_sequence_key(path), path.parent.stat().st_mtime_ns)
    maximum = max(sequence_maximum, _get_color_maximum(samples))
    shifts = np.full(np.atleast_3d(samples).shape[2], next(bits for bits in BIT_DEPTHS if maximum < 2**bits) - 8)
    shifts[3:] = 8
    return np.asarray(samples >> shifts.astype(np.uint16)).astype(np.uint8)


def _get_hdr_tags(image: Image.Image) -> tuple[int, int] | None:
    """Return the transfer and primaries code points of a PQ or HLG image."""
    profile = image.info.get("nclx_profile") or {}
    transfer = profile.get("transfer_characteristics")
    return (transfer, profile.get("color_primaries", 0)) if transfer in HDR_TRANSFERS else None


def _decode_pixels(path: Path, image: Image.Image, convert_color: bool) -> Image.Image:
    """Return `image` with 8-bit samples, in sRGB if `convert_color`."""
    profile = image.info.get("icc_profile") if convert_color else None
    hdr_tags = _get_hdr_tags(image) if convert_color else None
    samples = _read_wide_samples(path, image)
    if hdr_tags:
        return Image.fromarray(convert_hdr_to_srgb(np.asarray(image.convert("RGB"), np.uint16) * 257, *hdr_tags))
    if samples is not None:
        image = Image.fromarray(_reduce_to_bytes(path, samples))
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        image = Image.fromarray(to_bytes(values if values.max() < 2 else values / 255))
    color_mode = {"CMYK": "CMYK", "L": "L", "LA": "L"}.get(image.mode, "RGB")
    if not profile or not (transform := create_icc_transform(profile, color_mode)):
        return image
    converted = transform.apply(image.convert(color_mode))
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    return converted


def read_image(
    path: Path, mode: str = "RGB", upright: bool = True, convert_color: bool = True
) -> UInt8[np.ndarray, "height width *channel"]:
    """Read an image in a Pillow `mode`.

    Poses from other tools describe the stored pixels: pass `upright=False` to ignore the orientation tag.
    `convert_color` applies an ICC profile or an HDR transfer function; it is for color images, not masks.
    """
    with _open_image(path) as image:
        decoded = _decode_pixels(path, image, convert_color)
        if upright:
            if decoded is not image and image.format != "TIFF":  # Both TIFF decoders apply the tag themselves.
                decoded.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
            ImageOps.exif_transpose(decoded, in_place=True)
        return np.array(decoded.convert(mode))


def read_mask(path: Path) -> Bool[np.ndarray, "height width"]:
    """Return which pixels are not zero. Lossy compression leaves noise around zero, so there the cut is at half."""
    with _open_image(path) as image:
        is_lossy = image.format in ("JPEG", "MPO", "WEBP", "HEIF", "AVIF")
        values = np.asarray(image if image.mode in ("1", "L", "F") or image.mode[0] == "I" else image.convert("RGB"))
    values = np.atleast_3d(values).max(2)
    return np.asarray(values > (values.max() // 2 if is_lossy else 0))


def is_plain_mask(path: Path, width: int, height: int) -> bool:
    """Whether `path` is a single-channel PNG of this size, as nerfstudio requires of masks."""
    with _open_image(path) as image:
        return image.format == "PNG" and image.mode in ("1", "L") and image.size == (width, height)


def read_samples(path: Path) -> np.ndarray:
    """The numbers as stored, such as a depth map's 16 bits."""
    with _open_image(path) as image:
        return np.array(image)


def write_samples(path: Path, samples: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(samples).save(path, quality=97, subsampling=0, compress_level=1)


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Save bytes, or floats from 0 to 1."""
    write_samples(path, to_bytes(pixels))


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else (pixels.clip(0, 1) * 255 + 0.5).astype(np.uint8)
