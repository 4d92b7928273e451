"""Each node's best new links, found by scoring it against every node that it could link to."""

import numpy as np
import torch

from graphmill.common.errors import InputError
from graphmill.samplers import Share
from graphmill.samplers.kernels import pick
from graphmill.storage.graph import Graph
from graphmill.storage.topology import count_edges, place_edges
from graphmill.trainer.inference.scorer import Scorer
from graphmill.trainer.models import Network
from graphmill.trainer.tasks.edges import pair_ids
from graphmill.trainer.tasks.objective import after_ids
from graphmill.trainer.tasks.pair_heads import MlpScorer
from graphmill.trainer.tasks.task import Output, Query

_TOP_K = 10
_SCORES_AT_ONCE = 2**24
# The pairs grow as the square of the nodes, and an MLP spends a matrix product on each.
_MOST_PAIRS = 10**11
_MOST_MLP_PAIRS = 10**9


@torch.no_grad()
def best_new_links(scorer: Scorer, network: Network, query: Query) -> Output:
    """Yield, for each wanted node, the `top_k` best ends that it has no edge to yet."""
    query.allow("nodes", "top_k")
    graph, top_k = scorer.graph, _TOP_K if query.top_k is None else query.top_k
    if top_k < 1:
        raise InputError(f"top_k is {top_k}, but must be 1 or more.")
    ends, is_mlp = graph.edges.dst, isinstance(network.head, MlpScorer)
    everyones = query._replace(share=Share()).node_numbers(graph)  # so that all workers refuse alike
    _require_few_pairs(len(everyones), ends.count, _MOST_MLP_PAIRS if is_mlp else _MOST_PAIRS)

    wanted, (offsets, linked_to) = query.share.of(everyones), _links_from(graph)
    x = scorer.matrix(scorer.of_nodes(None)(network), graph.num_nodes)
    values = len(wanted) * ends.count * (x.shape[1] if is_mlp else 1)
    for nodes in np.array_split(wanted, max(1, min(len(wanted), values // _SCORES_AT_ONCE))):
        scores, rows = network.head(x[nodes, None], x[None, ends.span]), np.arange(len(nodes))
        spans, linked = pick(offsets, nodes, values=linked_to)
        scores[rows.repeat(np.diff(spans)), linked - ends.start] = -torch.inf
        if graph.edges.src is ends:
            scores[rows, nodes] = -torch.inf
        best, others = (part.cpu() for part in scores.topk(min(top_k, ends.count)))
        rows, ranks = np.nonzero(best.isfinite().numpy())
        found = {"rank": ranks + 1, "score": best.double().sigmoid().numpy()[rows, ranks]}
        yield after_ids(pair_ids(graph, nodes[rows], ends.start + others.numpy()[rows, ranks]), found)


def _require_few_pairs(nodes: int, ends: int, limit: int) -> None:
    most = max(1, limit // max(1, ends))
    if nodes > most:
        raise InputError(
            f"The best new links of {nodes:,} nodes need a score with each of {ends:,}, but the limit is "
            f"{limit:,} pairs. Ask for at most {most:,} `nodes` at a time, or score candidates as `pairs`."
        )


def _links_from(graph: Graph) -> list[np.ndarray]:
    """Return offsets, and the nodes that each node links to by the task's relation."""
    if not graph.relation.directed:
        return graph.links.csc
    backward = [tuple(reversed(graph.edges.ends))]
    offsets, linked_to = count_edges(backward, graph.num_nodes, False), np.empty(graph.edges.count, np.int32)
    place_edges(backward, offsets, linked_to, False)
    return [offsets, linked_to]
