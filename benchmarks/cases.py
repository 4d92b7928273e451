"""What is measured, and against what. A new case is one more entry in CASES."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from benchmarks import scaling, tasks, typed
from benchmarks.environments import DGL, PYG
from benchmarks.ours import Graphmill
from benchmarks.peer import Peer
from benchmarks.process import Measurement

SAMPLERS_WITH_PEERS = ["labor", "neighborhood", "saint_node", "saint_edge", "saint_walk", "cluster"]


@dataclass(frozen=True)
class Case:
    rows: dict[str, Callable[[Graphmill], Measurement]]  # by title; all face the same peers and targets
    peers: list[Peer]
    speedup: dict[str, float]  # the least ratio to the fastest peer, by allocator
    private_gb: float | None = None  # the most that graphmill may use
    versus: dict[str, tuple[str, float]] = field(default_factory=dict)  # in place of peers: a row, a ratio


def minibatch_peers(work: str, warmup: int, steps: int, sampler: str = "neighbor") -> list[Peer]:
    arguments = (work, warmup, steps, sampler)
    if sampler in ("neighbor", "labor"):
        peers = [Peer("DGL", DGL, "dgl_step", arguments), Peer("GraphBolt", DGL, "graphbolt_step", arguments)]
        return peers + [Peer("PyG", PYG, "pyg_step", arguments)] * (sampler == "neighbor")
    # PyG's edge sampler makes a matrix of batch size × edges, which is terabytes here.
    pyg = [Peer("PyG", PYG, "pyg_subgraph", arguments)] * (sampler != "saint_edge")
    return [Peer("DGL", DGL, "dgl_subgraph", arguments), *pyg]


def sampler_case(sampler: str) -> Case:
    work = "relabelled" if sampler == "labor" else "subgraph"
    return Case(
        {f"Sampling, `{sampler}`": lambda ours: ours.sampling(sampler, work)},
        minibatch_peers("sampling", warmup=2, steps=3 if sampler == "saint_edge" else 12, sampler=sampler),
        speedup={"installed": 3},
    )


def subgraph_step_case(sampler: str) -> Case:
    return Case(
        {f"GraphSAGE step, `{sampler}`": lambda ours: ours.subgraph_step(sampler)},
        minibatch_peers("sage", warmup=2, steps=8, sampler=sampler),
        speedup={"installed": 2},
    )


def dgl_engine_case(model: str) -> Case:
    return Case(
        {f"`{model}` step, `engine: dgl`": lambda ours: ours.short_epochs(model, "model.engine=dgl")},
        minibatch_peers(model, warmup=2, steps=4)[:1],
        speedup={"installed": 1},
    )


def scaling_case() -> Case:
    one, two, sharded, edges = titles = [
        "Step, 1 worker of one core",
        "Step, 2 workers, replicated",
        "Step, 2 workers, sharded",
        "Step, 2 workers, edges sharded too",
    ]
    steps = [partial(scaling.step, setting=setting) for setting in scaling.SETTINGS]
    rows = dict(zip(titles, steps, strict=True))
    return Case(rows, [], speedup={}, versus={two: (one, 1.7), sharded: (two, 0.7), edges: (two, 0.7)})


# Cases run in this order. Import is first, as the others use its graph and it must find no working copy.
CASES = {
    "import": Case(
        {"Import": Graphmill.import_tables},
        [Peer("GraphStorm", DGL, "graphstorm_import", times_itself=False)],
        speedup={"installed": 2},
        private_gb=3,
    ),
    "sampling": Case(
        {
            "Neighbour sampling, as training uses it": lambda ours: ours.sampling("neighbor", "batch"),
            "Neighbour sampling, all hops relabelled": lambda ours: ours.sampling("neighbor", "relabelled"),
        },
        minibatch_peers("sampling", warmup=3, steps=15),
        speedup={"installed": 4, "tuned": 4},
    ),
    "sage": Case(
        {"GraphSAGE step": lambda ours: ours.step("sage")},
        minibatch_peers("sage", warmup=3, steps=5),
        speedup={"installed": 3, "tuned": 2},
    ),
    "gat": Case(
        {"GAT step": lambda ours: ours.step("gat")},
        minibatch_peers("gat", warmup=2, steps=3),
        speedup={"installed": 6, "tuned": 3.5},
    ),
    "tables_to_model": Case(
        {"Tables to a scored model": Graphmill.tables_to_model},
        [
            Peer(name, home, "tables_to_model", times_itself=False)
            for name, home in (("DGL", DGL), ("PyG", PYG))
        ],
        speedup={"installed": 5, "tuned": 5},
    ),
    "links": Case(
        {"Link prediction step": tasks.link_step},
        [
            Peer(name, home, f"{name.lower()}_links", ("sage", 2, 8))
            for name, home in (("DGL", DGL), ("GraphBolt", DGL), ("PyG", PYG))
        ],
        speedup={"installed": 2},
    ),
    "graphs": Case(
        {"Graph classification epoch": tasks.graph_epoch},
        [Peer("DGL", DGL, "dgl_graphs"), Peer("PyG", PYG, "pyg_graphs")],
        speedup={"installed": 2},
    ),
    "typed_sampling": Case(
        {"Neighbour sampling, with types": typed.sampling},
        [Peer("DGL", DGL, "dgl_typed", ("sampling", 2, 10))],
        speedup={"installed": 2},
    ),
    "typed_step": Case(
        {"GraphSAGE step, with types": typed.step},
        [Peer("DGL", DGL, "dgl_typed", ("sage", 2, 4))],
        speedup={"installed": 2},
    ),
    **{f"dgl_{model}": dgl_engine_case(model) for model in ("sage", "gat")},
    "inference": Case(
        {"Inference, all nodes": Graphmill.inference},
        [Peer("DGL", DGL, "dgl_inference")],
        speedup={"installed": 2},
        private_gb=4,
    ),
    **{name: sampler_case(name) for name in SAMPLERS_WITH_PEERS},
    "saint_step": subgraph_step_case("saint_walk"),
    "cluster_step": subgraph_step_case("cluster"),
    "scaling": scaling_case(),
    "append": Case(
        {"Import, to append to": Graphmill.import_tables, "Append 1 %": Graphmill.append},
        [],
        speedup={},
        versus={"Append 1 %": ("Import, to append to", 10)},
    ),
}
