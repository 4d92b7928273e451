"""Which site a worker gets: for a shard or the whole graph, and on a GPU or the CPU."""

from contextlib import AbstractContextManager, nullcontext

import torch
from rich.filesize import decimal
from torch import Tensor

from graphmill.common.errors import InputError
from graphmill.common.memory import GRAPH_SHARE, stays_in_memory
from graphmill.samplers import Sampler
from graphmill.samplers.layered import Layered
from graphmill.storage.graph import Graph
from graphmill.trainer.blueprint import Blueprint
from graphmill.trainer.sharded import Layout, SortedShare, open_sharded_site
from graphmill.trainer.sites.paged import PagedSite
from graphmill.trainer.sites.site import Site
from graphmill.trainer.sites.typed import TypedSite
from graphmill.trainer.team import Machine, Placement, Team


def site_for(
    team: Team, graph: Graph, plan: Blueprint, sampler: Sampler | None = None, precision: str = "float32"
) -> AbstractContextManager[Site]:
    """Open this worker's site: to train with a sampler, or to score without. Every worker must call it."""
    if not plan.can_shard and team.placement not in (None, "replicated"):
        raise InputError(
            f"resources.placement is {team.placement}, but this task or model needs the whole graph on each "
            "machine. Set it to replicated, or predict on untimed nodes with features, by GraphSAGE or GAT."
        )
    if team.machine is not None and plan.can_shard:
        machines = team.gather(team.machine)
        values = sum(nodes.count * own.width for nodes, own in plan.encoders.of_nodes(graph))
        placement, reason = choose(team.placement, graph, values / graph.num_nodes, machines, sampler)
        team.note(f"Placement: {reason}")
        if placement != "replicated" or sampler is None:  # scoring divides the layers' rows in any case
            layout = Layout.of(graph.num_nodes, machines, team.share.rank, placement)
            return open_sharded_site(team, graph, plan.encoders, sampler, precision, layout)
    return _unsharded_site(team, graph, plan, sampler, precision)


def _unsharded_site(
    team: Team, graph: Graph, plan: Blueprint, sampler: Sampler | None, precision: str
) -> AbstractContextManager[Site]:
    # With no shards too, nodes that lie close share neighbours. Other tasks' rows must keep their order.
    share = SortedShare(*team.share) if plan.can_shard and team.share.size > 1 else team.share
    if plan.encoders.has_types:
        return nullcontext(TypedSite(graph, plan.encoders, sampler, share, team.gpu))
    ((nodes, encoder),) = plan.encoders.of_nodes(graph)
    if team.gpu is None:
        rows = encoder.encode(nodes)
        is_paged = isinstance(rows, Tensor) and not stays_in_memory(rows.nbytes)
        return nullcontext((PagedSite if is_paged else Site)(graph, rows, sampler, share))
    from graphmill.trainer.gpu.site import open_gpu_site  # imports Triton

    # Sparse rows would give each step its own shapes, and a GPU multiplies their zeros cheaply.
    features = encoder.encode(nodes, may_be_sparse=False)
    assert isinstance(features, Tensor)
    dtype = getattr(torch, precision)
    return open_gpu_site(graph, features, sampler, share, dtype, team.gpu.graph_bytes, plan.is_fused)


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
