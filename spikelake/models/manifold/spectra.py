"""Radial spectra of the natural scenes and static gratings, and scenes split into bands.

Ring k of a square image holds the frequencies that round to k cycles an image.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
from scipy import fft

from spikelake.errors import InputError

IMAGE_DEGREES = 98.0
RINGS = np.arange(1, 66)  # Ring 0 is no spatial frequency, only what the taper leaves of the mean.
SMALLEST_SIDE = 132
BANDS = {"low": (0, 4), "band": (4, 22), "high": (22, np.inf)}
"""The rings of each filter, as `[from, up to)`."""

GRATING_FREQUENCIES = (0.02, 0.04, 0.08, 0.16, 0.32)
GRATING_ORIENTATIONS = (0, 30, 60, 90, 120, 150)
GRATING_PHASES = (0, 0.25, 0.5, 0.75)
SUFFIXES = {".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp"}


def image_files(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.glob("*") if path.suffix.lower() in SUFFIXES)
    if not files:
        raise InputError(f"{folder} holds no PNG, TIFF, JPEG or BMP image. Check `scenes`.")
    return files


def read_scene(path: Path) -> np.ndarray:
    """Return the grey levels of an image's central square."""
    from PIL import Image

    try:
        with Image.open(path) as file:
            image = np.asarray(file.convert("F"), float)
    except OSError:
        raise InputError(f"{path} is not a readable image. Replace or remove it.") from None
    side = min(image.shape)
    top, left = (np.array(image.shape) - side) // 2
    image = image[top : top + side, left : left + side]
    if side < SMALLEST_SIDE or not image.std():
        raise InputError(f"{path} is blank, or under {SMALLEST_SIDE} pixels a side. Remove it.")
    return image


def static_gratings(side: int) -> Iterator[np.ndarray]:
    """Draw the Allen Brain Observatory's 120 static gratings."""
    rows, columns = (np.indices((side, side)) - (side - 1) / 2) * IMAGE_DEGREES / side
    for frequency, angle, phase in product(
        GRATING_FREQUENCIES, np.radians(GRATING_ORIENTATIONS), GRATING_PHASES
    ):
        across = columns * np.cos(angle) + rows * np.sin(angle)
        yield np.sin(2 * np.pi * (frequency * across + phase))


def mean_spectrum(images: Iterable[np.ndarray]) -> np.ndarray:
    """Average the Fourier magnitude of square images in each of `RINGS`, and then over images.

    As in the authors' program, an image loses its mean and is tapered by half a cosine along
    each axis, and its magnitudes are divided by their largest.
    """
    spectra = []
    for image in images:
        taper = np.sin(np.linspace(0, np.pi, len(image)))
        magnitude = np.abs(fft.fft2((image - image.mean()) * np.outer(taper, taper))).ravel()
        rings = np.rint(_radii(len(image))).astype(int).ravel()
        spectra.append(
            (np.bincount(rings, magnitude) / np.bincount(rings))[RINGS] / magnitude.max()
        )
    return np.mean(spectra, axis=0)


def similarity(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    cosine = first @ second / (np.linalg.norm(first) * np.linalg.norm(second))
    return {"pearson": float(np.corrcoef(first, second)[0, 1]), "cosine": float(cosine)}


def split_bands(image: np.ndarray) -> np.ndarray:
    """Return the image through each of `BANDS` (band, row, column). They sum to the image."""
    spectrum, radii = fft.fft2(image), _radii(len(image))
    masks = [(radii >= low) & (radii < high) for low, high in BANDS.values()]
    return np.stack([fft.ifft2(spectrum * mask).real for mask in masks])


def _radii(side: int) -> np.ndarray:
    cycles = np.rint(fft.fftfreq(side) * side)
    return np.sqrt(cycles[:, None] ** 2 + cycles**2)
