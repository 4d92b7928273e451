"""Whether each machine holds the whole graph or a shard of it, and the site that follows."""

from contextlib import AbstractContextManager, nullcontext

import torch
from rich.filesize import decimal
from torch import Tensor

from graphmill.common.errors import InputError
from graphmill.common.memory import GRAPH_SHARE, stays_in_memory
from graphmill.samplers import Sampler, Share
from graphmill.samplers.layered import Layered
from graphmill.storage.graph import Graph
from graphmill.trainer.features import Encoder
from graphmill.trainer.features.encoders import Encoders, by_type
from graphmill.trainer.sharded import Layout, SortedShare, open_sharded_site
from graphmill.trainer.sites.paged import PagedSite
from graphmill.trainer.sites.site import Site
from graphmill.trainer.sites.typed import TypedSite
from graphmill.trainer.team import GpuUse, Machine, Placement, Team


def site_for(
    team: Team,
    graph: Graph,
    encoder: Encoder | Encoders,
    sampler: Sampler | None = None,
    precision: str = "float32",
    can_shard: bool = True,
) -> AbstractContextManager[Site]:
    """Open this worker's site: to train with a sampler, or to score without. Every worker must call it."""
    if not can_shard and team.placement not in (None, "replicated"):
        raise InputError(
            f"resources.placement is {team.placement}, but this task or model needs the whole graph on each "
            "machine. Set it to replicated, or predict on untimed nodes with features, by GraphSAGE or GAT."
        )
    if team.machine is not None and can_shard:
        machines = team.gather(team.machine)
        values = sum(nodes.count * own.width for nodes, own in by_type(encoder, graph) if not own.learned)
        placement, reason = choose(team.placement, graph, values / graph.num_nodes, machines, sampler)
        team.note(f"Placement: {reason}")
        if placement != "replicated" or sampler is None:  # scoring divides the layers' rows in any case
            layout = Layout.of(graph.num_nodes, machines, team.share.rank, placement)
            return open_sharded_site(team, graph, encoder, sampler, precision, layout)
    # With no shards too, nodes that lie close share neighbours. Other tasks' rows must keep their order.
    share = SortedShare(*team.share) if can_shard and team.share.size > 1 else team.share
    return open_site(graph, encoder, team.gpu, sampler, share, precision)


def open_site(
    graph: Graph,
    encoder: Encoder | Encoders,
    gpu: GpuUse | None,
    sampler: Sampler | None = None,
    share: Share = Share(),  # noqa: B008
    precision: str = "float32",
) -> AbstractContextManager[Site]:
    if isinstance(encoder, Encoders):
        return nullcontext(TypedSite(graph, encoder, sampler, share, gpu))
    if gpu is None:
        rows = encoder.encode(graph)
        is_paged = isinstance(rows, Tensor) and not stays_in_memory(rows.nbytes)
        return nullcontext((PagedSite if is_paged else Site)(graph, rows, sampler, share))
    from graphmill.trainer.gpu.site import open_gpu_site  # imports Triton

    # Sparse rows would give each step its own shapes, and a GPU multiplies their zeros cheaply.
    features = encoder.encode(graph, may_be_sparse=False)
    assert isinstance(features, Tensor)
    return open_gpu_site(graph, features, sampler, share, getattr(torch, precision), gpu.graph_bytes)


def choose(
    asked: Placement | None, graph: Graph, width: float, machines: list[Machine], sampler: Sampler | None
) -> tuple[Placement, str]:
    """Return the least sharding that fits the smallest machine, unless one was asked for, and say why."""
    require_possible(asked, sampler)
    features = round(4 * graph.num_nodes * width)
    edges = 8 * graph.num_nodes + 4 * graph.topology.most_messages
    shares = {machine: machines.count(machine) / len(machines) for machine in machines}
    budget = GRAPH_SHARE * min(machine.memory for machine in machines)
    placement: Placement = asked or "replicated"
    if not asked and len(shares) > 1 and features + edges > budget:
        fits = features * max(shares.values()) + edges <= budget
        placement = "sharded" if fits or not _can_shard_edges(sampler) else "sharded_edges"
    return placement, (
        f"{placement}{', as asked' * bool(asked)}, with {_count(len(machines), 'worker')} "
        f"on {_count(len(shares), 'machine')}. "
        f"Features take {decimal(features)} and edges {decimal(edges)}; "
        f"a machine has room for {decimal(int(budget))}."
    )


def require_possible(placement: Placement | None, sampler: Sampler | None) -> None:
    if placement == "sharded_edges" and not _can_shard_edges(sampler):
        raise InputError(
            "resources.placement is sharded_edges, but this sampler reads the edges of the whole graph. "
            "Use the neighbor or labor sampler, or set the placement to sharded."
        )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number > 1)}"


def _can_shard_edges(sampler: Sampler | None) -> bool:
    return sampler is None or isinstance(sampler, Layered)
