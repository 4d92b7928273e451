"""The layers of `dgl.nn` that match ours, with the weights that correspond."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from graphmill.common.dgl_import import import_dgl
from graphmill.common.errors import InputError
from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.models.gat import GatLayer
from graphmill.trainer.models.gcn import GcnLayer, gcn_weights
from graphmill.trainer.models.gin import GinLayer
from graphmill.trainer.models.interop import dgl_block
from graphmill.trainer.models.layer import Hop, Layer, LinearLayer
from graphmill.trainer.models.network import Architecture, Network, rows_in_use
from graphmill.trainer.models.sage import SageLayer
from graphmill.trainer.models.stack import Stack

_BIASES = {"SAGEConv": "fc_self.bias", "GATConv": "bias"}


class DglLayer(LinearLayer):
    """A layer of `dgl.nn` in our frame. It starts from a native layer's weights, so a seed means the same."""

    def __init__(self, native: Hop) -> None:
        assert isinstance(native, Layer)
        with torch.random.fork_rng(devices=[]):
            super().__init__(native.shape)
            self.conv = _counterpart(native, bias=False)
        self.skip, self._kind = native.skip, type(native)
        self._normalisation = getattr(native, "normalisation", None)
        _copy((self.conv.get_parameter(name), weight) for name, weight in _weights(native).items())

    def projects_first(self, sources: int, destinations: int, edges: int) -> bool:
        return False  # DGL chooses for itself

    def project(self, x: ops.Rows) -> list[Tensor]:
        return [ops.dense_rows(x)]

    def pass_projected(self, projected: list[Tensor], block: Block) -> Tensor:
        return self.pass_then_project(projected[0], block)

    def pass_then_project(self, x: Tensor, block: Block) -> Tensor:
        if not block.num_dst:  # a worker's share of a batch may be empty, and DGL's kernels refuse that
            return x.new_zeros(0, self.outputs)
        rows: ops.Rows = x
        if not block.is_compact:
            rows, (block,) = rows_in_use(x, [block], exactly=True)
        edges, weights = self._edges(block)
        out = self.conv(dgl_block(edges), rows, edge_weight=weights).flatten(1)
        return out if out._base is None else out.clone()  # the frame works in place

    def _edges(self, block: Block) -> tuple[Block, Tensor | None]:
        if self._kind is GatLayer:
            return block.with_self_loops, None
        if self._normalisation:
            return block.with_self_loops, gcn_weights(block, self._normalisation)
        if self._kind is GinLayer:
            return block, block.sum_weights
        # SAGEConv divides by the number of edges, and a block's weights have done so already.
        return block, None if block.weights is None else block.weights * block.counts[block.destinations]


def to_dgl_layers(settings: Architecture, network: Network) -> nn.ModuleList:
    """Return `SAGEConv` or `GATConv` layers that hold a copy of a network's weights."""
    first, *_, last = _portable(network) * 2
    with torch.random.fork_rng(devices=[]):
        natives = settings.model_copy(update={"engine": "native"}).build(first.inputs, last.outputs)
        layers = nn.ModuleList(_counterpart(layer, bias=True) for layer in _portable(natives))
    _copy((theirs, ours) for ours, theirs in _matched(network, list(layers)))
    return layers.eval()


def load_dgl_layers(network: Network, source: nn.Module | Iterable[nn.Module]) -> None:
    """Copy into a network the weights of the `SAGEConv` or `GATConv` layers of a module or a list."""
    modules = (source if isinstance(source, nn.Module) else nn.ModuleList(source)).modules()
    kinds = tuple(getattr(import_dgl().nn, name) for name in _BIASES)
    _copy(list(_matched(network, [module for module in modules if isinstance(module, kinds)])))


def _counterpart(layer: Layer, bias: bool) -> nn.Module:
    layers, inputs, outputs = import_dgl().nn, layer.inputs, layer.outputs
    options: dict[str, Any] = {"bias": bias, "allow_zero_in_degree": True}
    if isinstance(layer, GatLayer):
        options["attn_drop"] = layer.attention_dropout
        return layers.GATConv(inputs, outputs // layer.heads, layer.heads, **options)
    if isinstance(layer, GcnLayer):
        return layers.GraphConv(inputs, outputs, norm="none", **options)  # its own norms see only the block
    if isinstance(layer, GinLayer):
        inner = len(layer.second)
        return layers.GINConv(
            nn.Sequential(nn.Linear(inputs, inner), nn.ReLU(), nn.Linear(inner, outputs, bias))
        )
    return layers.SAGEConv(inputs, outputs, "mean", bias=bias)


def _weights(layer: Layer) -> dict[str, Tensor]:
    """Return views of a layer's weights, in the names and layouts of its counterpart."""
    if isinstance(layer, DglLayer):
        return dict(layer.conv.named_parameters())
    if isinstance(layer, GatLayer):
        return {"fc.weight": layer.weight.T, "attn_l": layer.attention[:1], "attn_r": layer.attention[1:]}
    if isinstance(layer, GcnLayer):
        return {"weight": layer.weight}
    if isinstance(layer, GinLayer):
        parts = {"0.weight": layer.weight.T, "0.bias": layer.inner_bias, "2.weight": layer.second.T}
        return {f"apply_func.{name}": part for name, part in parts.items()}
    assert isinstance(layer, SageLayer)
    return {"fc_self.weight": layer.weight[0].T, "fc_neigh.weight": layer.weight[1].T}


def _portable(network: Network) -> list[Layer]:
    layers: list[Any] = list(network) if isinstance(network, Stack) and network.table is None else []
    kinds = {getattr(layer, "_kind", type(layer)) for layer in layers}
    is_plain = kinds in ({SageLayer}, {GatLayer}) and layers[-1].shape.last
    if not is_plain or any(layer.shape.residual or layer.norm for layer in layers):
        raise InputError(
            "Only a plain GraphSAGE or GAT has the weights of a stack of SAGEConv or GATConv. "
            "Train on node features, with no setting but layers, hidden, heads and dropout."
        )
    return layers


def _matched(network: Network, convs: list[nn.Module]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each of our weights beside the one of theirs that means the same."""
    layers = _portable(network)
    if len(convs) != len(layers):
        raise InputError(f"The model has {len(layers)} layers, but there are {len(convs)} of DGL's.")
    for number, (layer, conv) in enumerate(zip(layers, convs, strict=True), start=1):
        ours, theirs = _weights(layer), dict(conv.named_parameters())
        ours[_BIASES["GATConv" if "attn_l" in ours else "SAGEConv"]] = layer.bias
        wanted, found = ({name: list(part[name].shape) for name in sorted(part)} for part in (ours, theirs))
        if wanted != found:
            raise InputError(f"Layer {number} must have the weights {wanted}, but DGL's has {found}.")
        yield from ((ours[name], theirs[name]) for name in ours)


@torch.no_grad()
def _copy(targets_and_sources: Iterable[tuple[Tensor, Tensor]]) -> None:
    for target, source in targets_and_sources:
        target.copy_(source)
