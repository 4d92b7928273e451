"""A trained model with all that it needs to score a graph: a folder of JSON and safetensors."""

import copy
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import safetensors.torch
import torch
import xxhash
from pydantic import Field
from torch import Tensor, nn

from graphmill.common import devices
from graphmill.common.buffers import release_buffers
from graphmill.common.dgl_import import has_cuda
from graphmill.common.document import Document
from graphmill.common.errors import InputError
from graphmill.common.files import Place, atomic, locate
from graphmill.storage.graph import Graph, open_graph
from graphmill.trainer.blueprint import Blueprint
from graphmill.trainer.inference import DEFAULT_MEMORY
from graphmill.trainer.inference.output import write_file
from graphmill.trainer.inference.scorer import Scorer
from graphmill.trainer.models import Network, Own
from graphmill.trainer.models.dgl_layers import load_dgl_layers, to_dgl_layers
from graphmill.trainer.sites.placement import site_for
from graphmill.trainer.tasks import Query
from graphmill.trainer.team import GpuUse, Team

_EVERYTHING = Query()
_OTHER_FORMATS = re.compile(r"\.(csv|tsv|txt|jsonl?|xlsx?|arrow|feather|np[yz]|gz)$", re.IGNORECASE)


class Description(Blueprint, Document):
    """The content of model.json."""

    graph: str  # what it was trained on, and scores by default
    metrics: dict[str, dict[str, float]] = Field(default_factory=dict)
    checksum: str = ""  # XXH3-128 of weights.safetensors


def require_kind(kind: str) -> None:
    if kind not in ("predict", "embed"):
        raise InputError(f"A model can `predict` or `embed`, but not {kind!r}.")


def require_parquet_name(out: str) -> str:
    if suffix := _OTHER_FORMATS.search(out):
        raise InputError(
            f"Results are written as Parquet, but {out} ends in {suffix[0]}. End it in .parquet."
        )
    return out


@dataclass(frozen=True)
class Model:
    """`predict` and `embed` take a graph or its path, by default the one that the model was trained on.

    `nodes` are the user's ids, by default all. Rows come in the graph's order, once for each node.
    A GPU does the work if there is one.
    """

    description: Description
    network: Network

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker builds the network afresh, and so finds a user's class, and DGL, as this process did.
        return Model.with_weights, (self.description, self.network.state_dict())

    def predict(
        self,
        graph: Graph | str | Path | None = None,
        nodes: Any = None,
        *,
        pairs: Any = None,
        top_k: int | None = None,
    ) -> pa.Table:
        """Return the ids of each node, edge or graph, its `prediction`, and a `score_<class>` for each class.

        A model of edges can score `pairs` instead: a table of src and dst, or its path. Without them,
        link prediction gives each node's `top_k` best new links.
        """
        return pa.Table.from_batches(self.stream("predict", graph, Query(nodes, pairs, top_k)))

    def embed(
        self, graph: Graph | str | Path | None = None, nodes: Any = None, *, node_type: str | None = None
    ) -> pa.Table:
        """Return each node's id and `embedding`, or each graph's: the rows that the task's head reads."""
        return pa.Table.from_batches(self.stream("embed", graph, Query(nodes, node_type=node_type)))

    def write(
        self,
        kind: str,
        out: str | Place,
        graph: Graph | str | Path | None = None,
        memory: int = DEFAULT_MEMORY,
        query: Query = _EVERYTHING,
    ) -> int:
        """Stream what `predict` or `embed` gives to a Parquet file, and return the number of rows."""
        return write_file(locate(require_parquet_name(str(out))), self.stream(kind, graph, query, memory))

    def stream(
        self,
        kind: str,
        graph: Graph | str | Path | None = None,
        query: Query = _EVERYTHING,
        memory: int = DEFAULT_MEMORY,
        team: Team | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """Yield what `predict` or `embed` gives, a chunk at a time. In a team, this worker's part of it."""
        require_kind(kind)
        plan = self.description
        if not isinstance(graph, Graph | str | Place | None):
            raise InputError(
                f"A model scores a graph or its path, but was given a {type(graph).__name__}. Import tables "
                "with gm.import_graph, and give ids as `nodes`."
            )
        graph = graph if isinstance(graph, Graph) else open_graph(graph or plan.graph)
        graph = plan.graph_schema.adapt(graph)
        # Some nodes read only some features, so copying all of them to the GPU would not pay.
        gpu = GpuUse(graph_bytes=None if query.nodes is None else 0) if self._can_use_gpu() else None
        team = team or Team(gpu=gpu)
        if query.nodes is not None or not plan.can_shard:  # of all the nodes, each shard gives its own
            query = query._replace(share=team.share)
        try:
            with site_for(team, graph, plan) as site:
                scorer = Scorer(site, plan.architecture, plan.side_inputs(), plan.timed_sampler, memory)
                network = self.network_for(graph, site.device)
                if kind == "embed":
                    yield from map(pa.record_batch, plan.task.embed(scorer, network, query))
                else:
                    yield from map(pa.record_batch, plan.task.predict(scorer, network, plan.objective, query))
        finally:
            release_buffers()

    def network_for(self, graph: Graph, device: torch.device | str = "cpu") -> Network:
        """Return the network on a device, with any learned rows in the order of a graph's nodes."""
        if self.network.table is None and str(device) == "cpu":
            return self.network.eval()
        network = copy.deepcopy(self.network)
        if network.table is not None:
            network.table.renumber(graph)
        return network.to(device).eval()

    def to_dgl(self) -> nn.ModuleList:
        """Return a GraphSAGE or GAT as `dgl.nn` layers. ReLU goes between them."""
        return to_dgl_layers(self.description.architecture, self.network)

    def with_dgl_weights(self, layers: nn.Module | Iterable[nn.Module]) -> Self:
        """Return a copy with the weights of a module's, or a list's, `SAGEConv` or `GATConv` layers."""
        network = copy.deepcopy(self.network)
        load_dgl_layers(network, layers)
        return type(self)(self.description.model_copy(update={"metrics": {}}), network)

    def _can_use_gpu(self) -> bool:
        return bool(devices.gpu_count()) and (self.description.architecture.engine != "dgl" or has_cuda())

    def save(self, folder: str | Place) -> None:
        folder, weights = locate(folder), safetensors.torch.save(self.network.state_dict())
        with atomic(folder / "weights.safetensors") as draft:
            draft.write_bytes(weights)
        description = self.description.model_copy(update={"checksum": xxhash.xxh3_128_hexdigest(weights)})
        description.write(folder / "model.json")  # last, since it marks a whole bundle

    @classmethod
    def load(cls, folder: str | Place, allow_code: bool = False) -> Self:
        """Read a bundle. That of a user's own class needs `allow_code`, since it imports the class."""
        folder = locate(folder)
        try:
            description = Description.read(folder / "model.json")
            weights = (folder / "weights.safetensors").read_bytes()
        except OSError as error:
            raise InputError(f"The model at {folder} cannot be loaded: {error}.") from None
        if xxhash.xxh3_128_hexdigest(weights) != description.checksum:
            raise InputError(f"{folder / 'weights.safetensors'} is damaged. Restore it from a copy.")
        if isinstance(own := description.architecture, Own) and not allow_code:
            raise InputError(
                f"The model at {folder} is the class {own.type}, and loading it runs that module's code"
                f"{f', installed or from {own.path}' if own.path else ''}. "
                "If you trust it, pass --allow-code, or allow_code=True."
            )
        return cls.with_weights(description, safetensors.torch.load(weights))

    @classmethod
    def with_weights(cls, description: Description, weights: dict[str, Tensor]) -> Self:
        with torch.random.fork_rng(devices=[]):
            network = description.build()
        network.load_state_dict(weights)
        return cls(description, network.eval())
