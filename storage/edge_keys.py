"""An edge as one int64, `destination << 32 | source`, so that edges sort by destination."""

import numpy as np


def pair_keys(src: np.ndarray, dst: np.ndarray, directed: bool = True) -> np.ndarray:
    """Unless `directed`, a pair has the same key either way round."""
    if not directed:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    return dst.astype(np.int64, copy=False) << 32 | src


def ends_of(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sources and the destinations."""
    return keys & 0xFFFFFFFF, keys >> 32


def are_among(keys: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    if not len(ascending):
        return np.zeros(keys.shape, bool)
    return ascending.take(np.searchsorted(ascending, keys), mode="clip") == keys
