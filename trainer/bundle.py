"""A trained model with all that it needs to score a graph: a folder of JSON and safetensors."""

import copy
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
import xxhash
from pydantic import BaseModel
from torch import Tensor, nn

from graphmill.common import devices
from graphmill.common.buffers import release_buffers
from graphmill.common.dgl_import import has_cuda
from graphmill.common.errors import InputError
from graphmill.common.files import Place, atomic, locate, write_text
from graphmill.storage.graph import Graph, open_graph
from graphmill.trainer.facts import Facts
from graphmill.trainer.features import Encoder
from graphmill.trainer.inference import DEFAULT_MEMORY
from graphmill.trainer.models import AnyArchitecture, Network, Own
from graphmill.trainer.models.dgl_layers import load_dgl_layers, to_dgl_layers
from graphmill.trainer.output import write_file
from graphmill.trainer.placement import site_for
from graphmill.trainer.scoring import Scorer
from graphmill.trainer.site import GpuUse
from graphmill.trainer.tasks import Classes
from graphmill.trainer.team import Team

FORMAT = 1


class Description(BaseModel):
    """The content of model.json."""

    format: int = FORMAT
    architecture: AnyArchitecture
    encoder: Encoder
    task: Classes
    graph: str  # what it was trained on, and scores by default
    metrics: dict[str, dict[str, float]] = {}
    checksum: str = ""  # XXH3-128 of weights.safetensors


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

    def predict(self, graph: Graph | str | Path | None = None, nodes: Any = None) -> pa.Table:
        """Return each node's id, its `prediction`, and a `score_<class>` for each class."""
        return pa.Table.from_batches(self.stream("predict", graph, nodes))

    def embed(self, graph: Graph | str | Path | None = None, nodes: Any = None) -> pa.Table:
        """Return each node's id and `embedding`: its last hidden layer, or its only one."""
        return pa.Table.from_batches(self.stream("embed", graph, nodes))

    def write(
        self,
        kind: str,
        out: str | Place,
        graph: Graph | str | Path | None = None,
        memory: int = DEFAULT_MEMORY,
    ) -> int:
        """Stream what `predict` or `embed` gives to a Parquet file, and return the number of rows."""
        return write_file(locate(out), self.stream(kind, graph, None, memory))

    def stream(
        self,
        kind: str,
        graph: Graph | str | Path | None = None,
        nodes: Any = None,
        memory: int = DEFAULT_MEMORY,
        team: Team | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """Yield what `predict` or `embed` gives, a chunk at a time. In a team, this worker's part of it."""
        graph = graph if isinstance(graph, Graph) else open_graph(graph or self.description.graph)
        model = self.description.architecture
        columns: Callable[[Tensor], dict[str, Any]] = self.description.task.columns
        if kind == "embed":
            columns = _embedding_column
        wanted = None if nodes is None else np.unique(graph.find(nodes)).astype(np.int32)
        ids = graph.ids.combine_chunks()
        # Some nodes read only some features, so copying all of them to the GPU would not pay.
        gpu = GpuUse(graph_bytes=None if nodes is None else 0) if self._can_use_gpu() else None
        team = team or Team(gpu=gpu)
        if team.machine and not model.can_shard:
            wanted = team.share.of(np.arange(graph.num_nodes, dtype=np.int32) if wanted is None else wanted)
        try:
            with site_for(team, graph, self.description.encoder, can_shard=model.can_shard) as site:
                network = copy.deepcopy(self.network).to(site.device) if team.gpu else self.network
                scorer = Scorer(site, model, Facts.read_by(model), memory)
                for numbers, out in scorer.of_nodes(wanted, hidden=kind == "embed")(network.eval()):
                    values = columns(out)
                    yield pa.record_batch(
                        [ids.take(numbers), *values.values()], [graph.node_type.id, *values]
                    )
        finally:
            release_buffers()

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

    def save(self, folder: Place) -> None:
        weights = safetensors.torch.save(self.network.state_dict())
        with atomic(folder / "weights.safetensors") as draft:
            draft.write_bytes(weights)
        description = self.description.model_copy(update={"checksum": xxhash.xxh3_128_hexdigest(weights)})
        write_text(
            folder / "model.json", description.model_dump_json(indent=1)
        )  # last: it marks a whole bundle

    @classmethod
    def load(cls, folder: Place, allow_code: bool = False) -> Self:
        try:
            content = json.loads((folder / "model.json").read_bytes())
            if content["format"] > FORMAT:
                raise ValueError(f"its format, {content['format']}, needs a newer graphmill")
            description, weights = (
                Description.model_validate(content),
                (folder / "weights.safetensors").read_bytes(),
            )
            if xxhash.xxh3_128_hexdigest(weights) != description.checksum:
                raise ValueError("weights.safetensors is damaged")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"The model at {folder} cannot be loaded: {error}.") from None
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
            network = description.architecture.build(description.encoder.width, description.task.outputs)
        network.load_state_dict(weights)
        return cls(description, network.eval())


def _embedding_column(out: Tensor) -> dict[str, Any]:
    return {"embedding": pa.FixedSizeListArray.from_arrays(out.cpu().numpy().ravel(), out.shape[1])}
