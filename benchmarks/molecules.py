"""A seeded collection shaped like NCI1: small trees with a few rings, and one of 37 kinds of atom a node."""

from collections.abc import Iterator

import numpy as np

GRAPHS, ATOMS, RINGS = 4096, 37, 3
LAYERS, HIDDEN, BATCH_SIZE = 3, 64, 64


def molecules() -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Yield each graph's features, its [2, edges] undirected edges, and its label."""
    rng = np.random.default_rng(0)
    for size in rng.integers(12, 49, GRAPHS):
        later = np.arange(1, size)
        closing = rng.choice(size - 5, RINGS, replace=False)
        edges = np.hstack(
            [[np.maximum(0, later - rng.integers(1, 4, size - 1)), later], [closing, closing + 5]]
        )
        atoms = rng.integers(ATOMS, size=size)
        yield np.eye(ATOMS, dtype=np.float32)[atoms], edges, int(atoms.mean() > ATOMS / 2)
