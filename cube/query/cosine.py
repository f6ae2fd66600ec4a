"""Cosine similarity straight from a chunk's stored codes."""

import numpy as np

from embercube.cube.jit import kernel


@kernel(error_model="numpy")
def cosines(codes: np.ndarray, unit: np.ndarray, squared: bool, out: np.ndarray) -> None:
    """Score (band, pixel) codes against a unit vector; NaN for a zero or missing vector.

    A pixel's own scale cancels. With `squared`, code q stands for q |q| and -128 is missing.
    """
    bands, pixels = codes.shape
    dots, norms = np.zeros(pixels, np.float32), np.zeros(pixels, np.float32)
    for band in range(bands):
        weight, row = unit[band], codes[band]
        if squared:
            for pixel in range(pixels):
                code = np.float32(row[pixel])
                value = np.float32(np.nan) if code == -128 else code * abs(code)
                dots[pixel] += weight * value
                norms[pixel] += value * value
        else:
            for pixel in range(pixels):
                value = np.float32(row[pixel])
                dots[pixel] += weight * value
                norms[pixel] += value * value
    for pixel in range(pixels):
        cosine = dots[pixel] / np.sqrt(norms[pixel])
        out[pixel] = 1 if cosine > 1 else -1 if cosine < -1 else cosine
