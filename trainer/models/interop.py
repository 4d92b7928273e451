"""A batch's rows and blocks as a model of the user's reads them: ours, DGL's or PyG's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphmill.common.dgl_import import import_dgl
from graphmill.common.pyg_import import import_pyg
from graphmill.samplers import Block


class Inputs:
    """`x` goes through `blocks` in turn. In each block, the destinations are the first of the sources."""

    def __init__(self, x: Tensor, blocks: Sequence[Block]) -> None:
        self.x, self.blocks = x, blocks

    def to_dgl(self) -> list[Any]:
        """Return a DGL block for each layer. `blocks[0].srcdata["feat"]` is `x`.

        Any relations are under `edata[dgl.ETYPE]`, as `RelGraphConv` takes them.
        """
        blocks = [dgl_block(block) for block in self.blocks]
        blocks[0].srcdata["feat"] = self.x
        for theirs, ours in zip(blocks, self.blocks, strict=True):
            if ours.flows is not None:
                theirs.edata["_TYPE"] = ours.flows.long()
        return blocks

    def to_pyg(self) -> Any:
        """Return a PyG `Data`, with `x`, `batch_size`, and each layer's `edge_index` and size in `layers`."""
        layers = [
            (torch.stack([block.sources.long(), block.destinations]), (block.num_src, block.num_dst))
            for block in self.blocks
        ]
        return import_pyg().data.Data(x=self.x, layers=layers, batch_size=self.blocks[-1].num_dst)


def dgl_block(block: Block) -> Any:
    """Return a block whose destinations lead its sources as DGL's. It shares the array of sources."""
    # With no edge ids DGL would infer them, but its fast CPU kernels then fail.
    edges = torch.arange(block.num_edges, dtype=torch.int32, device=block.sources.device)
    return import_dgl().create_block(
        ("csc", (block.offsets.int(), block.sources, edges)),
        num_src_nodes=block.num_src,
        num_dst_nodes=block.num_dst,
    )
