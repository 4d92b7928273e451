"""Draw one batch of each sampler on a small graph, to docs/samplers.svg."""

import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow as pa

import graphmill as gm
from graphmill import samplers

NODES, PANEL, COLUMNS, TITLE = 130, 220, 4, 30
SEEDS = np.array([3, 11, 40])
GREY, BLUE, ORANGE = "#d4d4d4", "#2563eb", "#ea580c"
SAMPLERS = [
    samplers.Neighbor(fanout=[3, 2]),
    samplers.Labor(fanout=[3, 2]),
    samplers.Full(),
    samplers.Cluster(clusters=12),
    samplers.Neighborhood(),
    samplers.RandomWalk(walks=1, length=12),
    samplers.Hybrid(length=2),
    samplers.Bfs(depth=3, max_nodes=45),
    samplers.SaintNode(size=45),
    samplers.SaintEdge(size=45),
    samplers.SaintWalk(size=45, length=4),
    samplers.SaintFrontier(size=45, length=8),
]


def sampled(sampler: samplers.Sampler, graph: gm.Graph) -> nx.Graph:
    """Return the subgraph that a sampler draws or, for a layered one, the edges of its blocks."""
    if hasattr(sampler, "subgraph"):
        subgraph = sampler.subgraph(graph, SEEDS, key=0)
        nodes = subgraph.nodes
        drawn = nx.empty_graph(nodes)
        drawn.add_edges_from(
            zip(nodes[subgraph.sources], nodes.repeat(np.diff(subgraph.offsets)), strict=True)
        )
        return drawn
    drawn, nodes = nx.Graph(), np.arange(graph.num_nodes)
    for block in sampler.sample(graph, SEEDS, key=0).blocks:
        sources, nodes = nodes[block.sources.numpy()], nodes[block.selves.numpy()]
        drawn.add_edges_from(zip(sources, nodes[block.destinations.numpy()], strict=True))
    return drawn


def shapes(graph: nx.Graph, places: np.ndarray, colour: str, radius: int) -> str:
    lines = "".join("M{} {}L{} {}".format(*places[u], *places[v]) for u, v in graph.edges)
    dots = "".join("M{} {}h0".format(*places[node]) for node in graph)
    style = f'stroke="{colour}" stroke-linecap="round"'
    return f'<path d="{lines}" {style}/><path d="{dots}" {style} stroke-width="{2 * radius}"/>'


def main() -> None:
    whole = nx.random_geometric_graph(NODES, 0.135, seed=7)
    places = (np.array([whole.nodes[node]["pos"] for node in whole]) * (PANEL - 30) + [15, TITLE]).astype(int)
    edges = pa.table(list(np.array(whole.edges).T), names=["src", "dst"])
    width, height = COLUMNS * PANEL, len(SAMPLERS) // COLUMNS * (PANEL + 15)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="monospace">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    with tempfile.TemporaryDirectory() as folder:
        graph = gm.import_graph({"nodes": pa.table({"id": np.arange(NODES)}), "edges": edges}, folder)
        for number, sampler in enumerate(SAMPLERS):
            row, column = divmod(number, COLUMNS)
            seeds = nx.empty_graph([] if sampler.type.startswith("saint") else SEEDS)
            parts += [
                f'<g transform="translate({column * PANEL} {row * (PANEL + 15)})">',
                f'<text x="15" y="20" font-size="14">{sampler.type}</text>',
                shapes(whole, places, GREY, 2),
                shapes(sampled(sampler, graph), places, BLUE, 3),
                shapes(seeds, places, ORANGE, 5) + "</g>",
            ]
    Path(__file__).parents[1].joinpath("samplers.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
