"""The operations and layers as dense float64 formulas: the reference for the kernels."""

import torch
from torch.nn import functional

from graphmill.samplers import Block


def random_block(degrees, num_src, seed=0):
    generator = torch.Generator().manual_seed(seed)
    offsets = torch.tensor([0, *degrees]).cumsum(0)
    sources, selves = (
        torch.randint(num_src, (n,), generator=generator).int() for n in (sum(degrees), len(degrees))
    )
    return Block(offsets, sources, selves, num_src)


def whole_graph(graph):
    nodes = torch.arange(graph.num_nodes).int()
    return Block(torch.tensor(graph.offsets), torch.tensor(graph.neighbours), nodes, graph.num_nodes)


def adjacency(block, weights=None):
    """Return [num_dst, num_src] counts of edges, or sums of their weights."""
    rows = torch.repeat_interleave(block.offsets.diff())
    values = torch.ones(len(rows)) if weights is None else weights
    matrix = torch.zeros(block.num_dst, block.num_src, dtype=torch.float64)
    return matrix.index_put((rows, block.sources.long()), values.double(), accumulate=True)


def mean(x, block):
    counts = adjacency(block)
    return counts / counts.sum(1, keepdim=True).clamp(min=1) @ x


def attend(x, block, source, destination):
    heads, width = source.shape
    values = x.view(len(x), -1, width).expand(-1, heads, -1)
    counts = adjacency(block) + functional.one_hot(block.selves.long(), block.num_src)
    scores = (values * source).sum(2)[None] + (values[block.selves] * destination).sum(2)[:, None]
    attention = (functional.leaky_relu(scores, 0.2) + counts.log()[..., None]).softmax(1)
    return torch.einsum("vuh,uhw->vhw", attention, values).flatten(1)


def attend_pairs(x, own, block, vectors, kept=1):
    counts = adjacency(block) + functional.one_hot(block.selves.long(), block.num_src)
    pairs = functional.leaky_relu(x[None] + own[:, None], 0.2).unflatten(2, vectors.shape)
    attention = ((pairs * vectors).sum(3) + counts.log()[..., None]).softmax(1) * kept
    return torch.einsum("vuh,uhw->vhw", attention, x.unflatten(1, vectors.shape)).flatten(1)


def summarise_pairs(x, own, block):
    counts, pairs = adjacency(block)[..., None], x[None] + own[:, None]
    shares = counts / counts.sum(1, keepdim=True).clamp(min=1)
    shares = shares if block.weights is None else adjacency(block, block.weights)[..., None]
    mean = (shares * pairs).sum(1)
    extremes = [
        (sign * (sign * pairs).masked_fill(counts == 0, -torch.inf).amax(1)).where(counts.any(1), 0)
        for sign in (1, -1)
    ]
    return torch.cat([mean, *extremes, ((shares * (pairs - mean[:, None]) ** 2).sum(1) + 1e-5).sqrt()], 1)


def network(settings, weights, x, blocks):
    """Run a stack from its settings and its state dict."""
    for i, block in enumerate(blocks):
        own = {name.removeprefix(f"layers.{i}."): value for name, value in weights.items()}
        if settings.type == "sage":
            out = x[block.selves] @ own["weight"][0] + mean(x, block) @ own["weight"][1]
        else:
            out = attend(x @ own["weight"], block, *own["attention"])
        if settings.residual:
            out = out + (x[block.selves] @ own["skip"] if "skip" in own else x[block.selves])
        x = out + own["bias"]
        if i < settings.layers - 1:
            if settings.layer_norm:
                x = functional.layer_norm(x, x.shape[1:], own["norm.weight"], own["norm.bias"])
            x = x.relu()
    return x


def assert_close(actual, expected):
    scale = max(1.0, float(expected.detach().abs().max())) if expected.numel() else 1.0
    torch.testing.assert_close(actual.double().cpu(), expected, rtol=1e-4, atol=2e-5 * scale)


def assert_same_with_gradients(ours, formula, *inputs):
    results = []
    for function, dtype in ((ours, torch.float32), (formula, torch.float64)):
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
        out = function(*leaves)
        direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
        results.append([out, *torch.autograd.grad(out, leaves, direction)])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)
