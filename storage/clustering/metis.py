"""Partitioning by METIS, kept from the inputs that it cannot take."""

import numpy as np

from graphmill.common.keys import derive
from graphmill.storage.clustering.level import Level, even_limits
from graphmill.storage.clustering.multilevel import contract, rebalance


def partition(level: Level, parts: int, seed: int) -> np.ndarray:
    """Return each node's part."""
    import pymetis  # here, so that the default partitioner works without it

    nodes = len(level.sizes)
    # METIS crashes on self-loops and repeated edges. Groups of one node drop those, and weigh these.
    simple = contract(level, np.arange(nodes, dtype=np.int32))
    index = pymetis.zero_copy_dtype()
    found = pymetis.part_graph(
        parts,
        pymetis.CSRAdjacency(simple.offsets.astype(index), simple.neighbours.astype(index)),
        eweights=simple.weights.astype(index) if len(simple.weights) else None,
        options=pymetis.Options(seed=derive(seed, "metis") % 2**31),
    )
    part = np.array(found.vertex_part, np.int32)
    # METIS can leave parts empty or overfull, on stars and where parts are tiny.
    load = np.bincount(part, minlength=parts).astype(np.int32)
    rebalance(simple, part, load, even_limits(nodes, parts), gain=np.zeros(nodes, np.float32))
    return part
