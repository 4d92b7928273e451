"""A trained model with all that it needs to score a graph: a folder of JSON and safetensors."""

import copy
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
import xxhash
from pydantic import BaseModel
from torch import Tensor

from graphmill.common import devices
from graphmill.common.buffers import release_buffers
from graphmill.common.errors import InputError
from graphmill.common.files import Place, atomic, locate, write_text
from graphmill.storage.graph import Graph, open_graph
from graphmill.trainer.features import Encoder
from graphmill.trainer.inference import DEFAULT_MEMORY
from graphmill.trainer.models import Stack
from graphmill.trainer.output import write_file
from graphmill.trainer.placement import site_for
from graphmill.trainer.recipe import AnyArchitecture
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
    network: Stack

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
        depth = len(self.network)
        columns: Callable[[Tensor], dict[str, Any]] = self.description.task.columns
        if kind == "embed":
            depth, columns = max(1, depth - 1), _embedding_column
        wanted = None if nodes is None else np.unique(graph.find(nodes)).astype(np.int32)
        ids = graph.ids.combine_chunks()
        # Some nodes read only some features, so copying all of them to the GPU would not pay.
        gpu = GpuUse(graph_bytes=None if nodes is None else 0) if devices.gpu_count() else None
        team = team or Team(gpu=gpu)
        try:
            with site_for(team, graph, self.description.encoder) as site:
                network = copy.deepcopy(self.network).to(site.device) if team.gpu else self.network
                for numbers, out in site.inference(wanted, depth, memory).run(network.eval(), site.features):
                    values = columns(out)
                    yield pa.record_batch(
                        [ids.take(numbers), *values.values()], [graph.node_type.id, *values]
                    )
        finally:
            release_buffers()

    def save(self, folder: Place) -> None:
        weights = safetensors.torch.save(self.network.state_dict())
        with atomic(folder / "weights.safetensors") as draft:
            draft.write_bytes(weights)
        description = self.description.model_copy(update={"checksum": xxhash.xxh3_128_hexdigest(weights)})
        write_text(
            folder / "model.json", description.model_dump_json(indent=1)
        )  # last: it marks a whole bundle

    @classmethod
    def load(cls, folder: Place) -> Self:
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
        return cls.with_weights(description, safetensors.torch.load(weights))

    @classmethod
    def with_weights(cls, description: Description, weights: dict[str, Tensor]) -> Self:
        with torch.random.fork_rng(devices=[]):
            network = description.architecture.build(description.encoder.width, description.task.outputs)
        network.load_state_dict(weights)
        return cls(description, network.eval())


def _embedding_column(out: Tensor) -> dict[str, Any]:
    return {"embedding": pa.FixedSizeListArray.from_arrays(out.cpu().numpy().ravel(), out.shape[1])}
