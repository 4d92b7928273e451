"""A peer's side of `benchmarks.width`: what its user would write for each command, and for each work's step.

Nothing is checked, checkpointed or made durable.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from benchmarks.peers import tables
from benchmarks.peers.library import Network, Sample, mlp
from benchmarks.peers.tables import Dataset, Peer
from benchmarks.width import works
from benchmarks.width.timing import arguments, record, seconds_of, step_seconds, warm_up
from benchmarks.width.works import CLASSES, HIDDEN, LAYERS, Work


class Model(nn.Module):
    """A network, the head of a work's task, and the loss of one step."""

    def __init__(self, data: Dataset, work: Work) -> None:
        super().__init__()
        self.data, self.work, self.level = data, work, work.task.partition("_")[0]
        widths = [data.x.shape[1], *[HIDDEN] * (LAYERS - 1), CLASSES if self.level == "node" else HIDDEN]
        self.network = Network(data.library, work.model, widths, works.DROPOUT)
        self.head = mlp(HIDDEN * (2 if self.level == "edge" else 1), CLASSES)
        self.is_train = torch.zeros(len(data.y), dtype=torch.bool).index_fill(0, data.splits[0], True)
        self.edges = data.library.messages() if self.level in ("edge", "link") else None

    def forward(self, items: Tensor) -> Tensor:
        out, labels = getattr(self, f"_of_{self.level}s")(items)
        if self.level == "link":
            return functional.binary_cross_entropy_with_logits(out, labels)
        if self.work.task.endswith("regression"):
            return functional.mse_loss(out[:, 0], labels.float())
        return functional.cross_entropy(out, labels)

    def _run(self, sample: Sample) -> Tensor:
        x = self.data.x
        return self.network(
            sample.blocks, x if self.work.sampler == "full" else x.index_select(0, sample.inputs)
        )

    def _of_nodes(self, seeds: Tensor) -> tuple[Tensor, Tensor]:
        library, sampler, count = self.data.library, self.work.sampler, len(self.data.x)
        if self.work.model == "mlp":
            return self._run(Sample([None] * LAYERS, seeds, seeds)), self.data.y[seeds]
        if sampler in ("neighbor", "labor"):
            return self._run(library.layered(sampler, seeds, works.FANOUT)), self.data.y[seeds]
        if sampler == "full":
            block, nodes = library.graph, torch.arange(count)
        elif sampler == "cluster":  # of the planted communities, in place of METIS
            size = works.COMMUNITY_SIZE
            firsts = torch.randperm(count // size)[: works.SUBGRAPH_NODES // size].sort().values * size
            block = library.induced(nodes := (firsts[:, None] + torch.arange(size)).flatten())
        else:
            block, nodes = library.drawn(sampler, seeds)
        counts = self.is_train[nodes]
        return self._run(Sample([block] * LAYERS, nodes, nodes))[counts], self.data.y[nodes[counts]]

    def _rows_of(self, *ends: Tensor) -> Tensor:
        """The step's own edges stay in the graph, which is less work than taking them out."""
        nodes, places = torch.stack(ends).unique(return_inverse=True)
        out = self._run(self.data.library.layered("neighbor", nodes, works.FANOUT))
        return out.index_select(0, places.flatten()).unflatten(0, places.shape)

    def _of_edges(self, _: Tensor) -> tuple[Tensor, Tensor]:
        src, dst = self._some_edges()
        return self.head(torch.cat([*self._rows_of(src, dst)], 1)), self.data.y[src]

    def _of_links(self, _: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._rows_of(*self._some_edges(), torch.randint(len(self.data.x), (works.BATCH_SIZE,)))
        return (rows[0] * rows[1:]).sum(2), torch.tensor([[1.0], [0.0]]).expand(2, works.BATCH_SIZE)

    def _some_edges(self) -> Tensor:
        return self.edges[:, torch.randint(self.edges.shape[1], (works.BATCH_SIZE,))]

    def _of_graphs(self, graphs: Tensor) -> tuple[Tensor, Tensor]:
        """Cutting a batch out of one large graph is faster than either library's collation of small ones."""
        nodes = torch.cat([self.data.members[graph] for graph in graphs.sort().values.tolist()])
        out = self._run(Sample([self.data.library.induced(nodes)] * LAYERS, nodes, nodes))
        graphs, owners = self.data.owners[nodes].unique_consecutive(return_inverse=True)
        return self.head(_means(out, owners)), self.data.y[graphs]

    @torch.no_grad()
    def infer(self, hidden: bool = False) -> Tensor:
        if self.level == "node":
            return self.network.infer(self.data.library.graph, self.data.x, LAYERS - hidden)
        pooled = _means(self.network.infer(self.data.library.graph, self.data.x), self.data.owners)
        return pooled if hidden else self.head(pooled)


def _means(rows: Tensor, owners: Tensor) -> Tensor:
    sizes = owners.bincount()
    return rows.new_zeros(len(sizes), rows.shape[1]).index_add(0, owners, rows) / sizes[:, None]


def steps(data: Dataset, loss: Callable[[Tensor], Tensor], optimizer: Optimizer) -> Iterator[None]:
    items = data.splits[0][torch.randperm(len(data.splits[0]))]
    size = works.BATCH_SIZE if data.owners is None else works.GRAPHS_PER_BATCH
    for first in cycle(range(0, len(items), size)):
        optimizer.zero_grad()
        loss(items[first : first + size]).backward()
        optimizer.step()
        yield


def time_step(data: Dataset, work: Work) -> float:
    if work.model == "deepwalk":
        table, loss = data.library.deepwalk()
        optimizer = torch.optim.SparseAdam(table.parameters(), works.LEARNING_RATE)
    elif work.task == "embedding":
        raise NotImplementedError
    else:
        loss = Model(data, work)
        optimizer = torch.optim.Adam(loss.parameters(), works.LEARNING_RATE)
    return step_seconds(lambda stepped: [stepped() for _ in steps(data, loss, optimizer)])


class Commands:
    """Each begins from files and ends in files, as ours do."""

    def __init__(self, source: Path, folder: Path) -> None:
        self.source, self.folder, self.work = source, folder, works.on(source)["sage"]

    def by_name(self) -> dict[str, Callable[[], object]]:
        return {name: getattr(self, "import_" if name == "import" else name) for name in works.COMMANDS}

    def import_(self) -> Dataset:
        torch.save(data := Dataset(self.source), self.folder / "graph.pt")
        return data

    def info(self) -> Dataset:
        return torch.load(self.folder / "graph.pt", mmap=True, weights_only=False)

    def train(self, data: Dataset | None = None) -> Tensor:
        data = data or self.info()
        model = Model(data, self.work)
        optimizer = torch.optim.Adam(model.parameters(), works.LEARNING_RATE)
        list(islice(steps(data, model, optimizer), works.COMMAND_STEPS))
        out = model.infer()
        print([(out[rows].argmax(1) == data.y[rows]).float().mean() for rows in data.splits[1:]])
        torch.save(model.state_dict(), self.folder / "model.pt")
        return out

    def predict(self) -> None:
        model = self._trained()
        self._write_scores(model.data, model.infer())

    def embed(self) -> None:
        rows = (model := self._trained()).infer(hidden=True)
        vectors = pa.FixedSizeListArray.from_arrays(rows.numpy().ravel(), rows.shape[1])
        self._write({"id": model.data.ids, "embedding": vectors})

    def tick(self) -> None:
        self._write_scores(data := self.import_(), self.train(data))

    def append(self) -> None:
        more, data = tables.read(self.source, "more"), self.info()
        messages = torch.cat([data.library.messages(), tables.both_ways(more, data.ids)], 1)
        data.library = Peer(messages, len(data.x))
        torch.save(data, self.folder / "grown.pt")

    def _trained(self) -> Model:
        model = Model(self.info(), self.work)
        model.load_state_dict(torch.load(self.folder / "model.pt"))
        return model

    def _write_scores(self, data: Dataset, out: Tensor) -> None:
        scores = {
            f"score_{number}": column for number, column in enumerate(out.softmax(1).T.contiguous().numpy())
        }
        self._write({"id": data.ids, "prediction": out.argmax(1).numpy(), **scores})

    def _write(self, columns: dict) -> None:
        pq.write_table(pa.table(columns), self.folder / "out.parquet", use_dictionary=False)


if __name__ == "__main__":
    source, folder, rows = arguments()
    if not rows:  # the caller is timing start-up
        sys.exit()
    warm_up(lambda *folders: Commands(*folders).by_name())
    commands, suited = Commands(source, folder).by_name(), works.on(source)
    for row in (row for row in rows if row in commands):
        record(row, partial(seconds_of, commands[row]))
    dataset = Dataset(source)
    for row in (row for row in rows if row in suited):
        record(row, partial(time_step, dataset, suited[row]))
