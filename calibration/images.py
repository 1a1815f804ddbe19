"""Reads image files, and pixels held in arrays, as upright 8-bit RGB or grey pictures."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edgesdk.errors import InputError
from edgesdk.graph.tensor import Array

# Pillow knows many more, some of which start other programs.
_FORMATS = {"JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF"}
IMAGE_SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS}


def read_image(path: Path) -> Image.Image:
    """The picture as a viewer shows it. An alpha channel is dropped."""
    try:
        with Image.open(path, formats=sorted(_FORMATS & Image.OPEN.keys())) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _eight_bit(image)
    except UnidentifiedImageError:
        raise InputError(f"{path} is not a JPEG, PNG, BMP, GIF, TIFF, WebP, AVIF or PPM image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None


def image_of(pixels: Array, name: str) -> Image.Image:
    """The picture in an array of [height, width] or [height, width, channels]."""
    if pixels.dtype != np.uint8 and not np.all((pixels >= 0) & (pixels <= 255) & (pixels == np.floor(pixels))):
        raise InputError(
            f"{name} holds {pixels.dtype} values from {pixels.min():g} to {pixels.max():g}, but `preprocess.arrays` "
            "expects pixels: whole numbers from 0 to 255"
        )
    pixels = pixels.astype(np.uint8, copy=False)
    return _eight_bit(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode in ("RGB", "L"):
        return image
    if image.mode.startswith("I") and 0 <= (deep := np.asarray(image)).min() <= deep.max() < 2**16:
        # Pillow's own conversion clips these to white.
        return Image.fromarray((deep >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no known range; save it with 8 or 16 bits, or as a .npy file")
    return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
