"""Random streams that depend on what they are for, never on the order of work."""

import hashlib

import numpy as np


def stream(seed: int, *purpose: object) -> np.random.Generator:
    """Return the generator of a seed and a purpose, such as `stream(0, "folds", fire_name)`."""
    text = "\0".join(map(str, (seed, *purpose)))
    return np.random.default_rng(int.from_bytes(hashlib.sha256(text.encode()).digest()[:16]))
