from dataclasses import replace
from functools import partial
from inspect import isfunction
from types import SimpleNamespace

import dense
import pytest
import torch
from dense import assert_close, assert_same_with_gradients, random_block

from graphmill.common.buffers import release_buffers
from graphmill.common.threads import limit_threads
from graphmill.samplers import Block
from graphmill.trainer import ops
from graphmill.trainer.ops import cpu
from graphmill.trainer.ops.cpu import lanes
from graphmill.trainer.team import Team

DEGREES = {
    "mixed": [0, 1, 2, 3, 4, 5, 0, 9, 17, 0],
    "no edges": [0, 0, 0],
    "no rows": [],
    "hub": [2, 2500, 0, 1],
}
blocks = pytest.mark.parametrize(
    "block", [random_block(rows, 23) for rows in DEGREES.values()], ids=list(DEGREES)
)
widths = pytest.mark.parametrize("width", [1, 7, 100])
backends = pytest.mark.usefixtures("backend")
# On a GPU, the operations on pairs are made of kernels that the other tests take through every block.
pair_cases = pytest.mark.parametrize(
    ("backend", "block"),
    [
        *(pytest.param("numba", random_block(rows, 23), id=name) for name, rows in DEGREES.items()),
        pytest.param("triton", random_block(DEGREES["mixed"], 23), id="triton", marks=pytest.mark.triton),
    ],
    indirect=["backend"],
)


@pytest.fixture(params=["numba", pytest.param("triton", marks=pytest.mark.triton)])
def backend(request, monkeypatch):
    """For Triton, make each of `ops` take its arguments to the GPU and bring its result back."""
    if request.param == "triton":
        device = request.getfixturevalue("gpu").device
        from graphmill.samplers.cuda import map_tensors

        def there_and_back(operation, *arguments, **options):
            result = operation(*map_tensors(lambda tensor: tensor.to(device), arguments), **options)
            return map_tensors(torch.Tensor.cpu, result)

        moved = {name: partial(there_and_back, op) for name, op in vars(ops).items() if isfunction(op)}
        monkeypatch.setitem(globals(), "ops", SimpleNamespace(**vars(ops) | moved))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@blocks
@pytest.mark.parametrize("width", [64, 65, 130, 256, 300])
@pytest.mark.parametrize("in_registers", [False, lanes.ARE_USED])
@pytest.mark.parametrize("long_work", [0, 2**40])
def test_every_route_sums_rows_of_any_width(block, width, in_registers, long_work, monkeypatch):
    monkeypatch.setattr("graphmill.trainer.ops.cpu.aggregation.ARE_USED", in_registers)
    monkeypatch.setattr("graphmill.trainer.ops.cpu.aggregation._LONG_WORK", long_work)
    x = torch.randn(23, width)
    assert_close(ops.aggregate(x, block), dense.mean(x.double(), block))


@backends
@blocks
@widths
def test_mean(block, width):
    assert_same_with_gradients(
        lambda x: ops.aggregate(x, block), lambda x: dense.mean(x, block), torch.randn(23, width)
    )


@backends
@blocks
@widths
def test_weighted_sum(block, width):
    weights = torch.randn(block.num_edges)
    matrix = dense.adjacency(block, weights)
    assert_same_with_gradients(
        lambda x: ops.aggregate(x, block, weights), lambda x: matrix @ x, torch.randn(23, width)
    )


@backends
@blocks
@widths
@pytest.mark.parametrize(("heads", "shared"), [(1, True), (3, True), (3, False)])
def test_attention(block, width, heads, shared):
    inputs = torch.randn(23, width if shared else heads * width), *torch.randn(2, heads, width) / width**0.5
    assert_same_with_gradients(
        lambda x, *vectors: ops.attend(x, block, *vectors),
        lambda x, *vectors: dense.attend(x, block, *vectors),
        *inputs,
    )


@backends
def test_attention_survives_huge_scores():
    block, x, vectors = random_block(DEGREES["mixed"], 23), torch.randn(23, 4), 1e4 * torch.randn(2, 2, 4)
    assert_close(ops.attend(x, block, *vectors), dense.attend(x.double(), block, *vectors.double()))


@backends
def test_attention_dropout_drops_single_edges_in_both_directions():
    # One-hot rows make the output the attention matrix itself, which shows the mask.
    block = Block(torch.arange(0, 161, 8), torch.arange(160).int() % 8 + 20, torch.arange(20).int(), 28)
    x, vectors = torch.eye(28), torch.randn(2, 3, 28)

    def ours(x, source, destination):
        torch.manual_seed(1)
        return ops.attend(x, block, source, destination, dropout=0.25)

    kept = ours(x, *vectors).view(20, 3, 28) > 0
    assert kept.sum() / (20 * 3 * 9) == pytest.approx(0.75, abs=0.06)

    def formula(x, source, destination):
        scores = torch.nn.functional.leaky_relu((x @ source.T).T + (x[:20] @ destination.T)[..., None], 0.2)
        attention = (scores + (dense.adjacency(block) + torch.eye(20, 28)).log()[:, None]).softmax(2)
        return (attention * kept / 0.75 @ x).flatten(1)

    assert_same_with_gradients(ours, formula, x, *vectors)


@backends
@pair_cases
@pytest.mark.parametrize(("heads", "width"), [(1, 1), (3, 7), (4, 16), (2, 50)])
def test_attention_to_pairs(block, heads, width):
    assert_same_with_gradients(
        lambda x, own, vectors: ops.attend_pairs(x, own, block, vectors),
        lambda x, own, vectors: dense.attend_pairs(x, own, block, vectors),
        *torch.randn(23 + block.num_dst, heads * width).split([23, block.num_dst]),
        torch.randn(heads, width) / width**0.5,
    )


@backends
def test_attention_to_pairs_drops_the_edges_that_dropout_would():
    block = Block(torch.arange(0, 161, 8), torch.arange(160).int() % 8 + 20, torch.arange(20).int(), 28)
    looped, kept = block.with_self_loops, torch.zeros(20, 28, 3)
    torch.manual_seed(1)
    kept[looped.destinations, looped.sources] = ops.drop_out(torch.ones(180, 3), 0.25)

    def ours(x, own, vectors):
        torch.manual_seed(1)
        return ops.attend_pairs(x, own, block, vectors, dropout=0.25)

    inputs = torch.randn(28, 12), torch.randn(20, 12), torch.randn(3, 4)
    assert_same_with_gradients(ours, lambda x, own, v: dense.attend_pairs(x, own, block, v, kept), *inputs)


@backends
@pair_cases
@widths
def test_sum_of_pairs(block, width):
    weights = torch.randn(block.num_edges)
    matrix = dense.adjacency(block, weights)
    assert_same_with_gradients(
        lambda x, own: ops.sum_pairs(x, own, block, weights),
        lambda x, own: (matrix[..., None] * (x[None] + own[:, None]).relu()).sum(1),
        torch.randn(23, width),
        torch.randn(block.num_dst, width),
    )


@backends
@pair_cases
@pytest.mark.parametrize(("width", "is_weighted"), [(1, False), (7, True), (40, False)])
def test_summary_of_pairs(block, width, is_weighted):
    """The blocks have parallel edges, which tie for the extremes."""
    block = replace(block, weights=torch.rand(block.num_edges) / 3) if is_weighted else block
    assert_same_with_gradients(
        lambda x, own: ops.summarise_pairs(x, own, block),
        lambda x, own: dense.summarise_pairs(x, own, block),
        torch.randn(23, width),
        torch.randn(block.num_dst, width),
    )


def test_operations_on_pairs_do_not_hide_nan():
    block, x, own = random_block([30], 2), torch.tensor([[1], [torch.nan]]), torch.zeros(1, 1)
    assert ops.attend(x, block, *torch.ones(2, 1, 1)).isnan().all()
    assert ops.attend_pairs(x, own, block, torch.ones(1, 1)).isnan().all()
    assert ops.sum_pairs(x, own, block, torch.ones(30)).isnan().all()
    assert ops.summarise_pairs(x, own, block).isnan().any()


def test_attention_is_accurate_over_the_whole_range_of_scores():
    scores = torch.linspace(0, 79, 4000)[:, None]
    block = Block(torch.arange(4001), torch.arange(4000).int(), torch.full([4000], 4000).int(), 4001)
    x = torch.cat([torch.cat([scores, 0 * scores], 1), torch.tensor([[0.0, 1.0]])])
    own_share = ops.attend(x, block, torch.tensor([[1.0, 0.0]]), torch.zeros(1, 2))[:, 1:]
    torch.testing.assert_close(own_share.double(), (-scores.double()).sigmoid(), rtol=2e-6, atol=0)


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_a_normalised_change_is_added(dropout):
    def ours(state, x, bias, scale, shift):
        torch.manual_seed(1)
        return ops.add_normalised(state, x.clone(), bias, SimpleNamespace(weight=scale, bias=shift), dropout)

    def formula(state, x, bias, *affine):
        torch.manual_seed(1)
        return state + torch.layer_norm(x + bias, [7], *affine) * ops.drop_out(torch.ones(50, 7), dropout)

    assert_same_with_gradients(ours, formula, *torch.randn(2, 50, 7), *torch.randn(3, 7))


@backends
@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("rows", [0, 9, 5000])
def test_linear(groups, rows):
    x, weight = torch.randn(rows, groups * 5), torch.randn(groups, 5, 17)
    assert_same_with_gradients(ops.linear, lambda x, weight: x @ torch.block_diag(*weight), x, weight)
    assert_same_with_gradients(
        lambda *both: ops.linear(*both).mul_(2), lambda x, w: 2 * x @ w, x[:, :5], weight[0]
    )


@backends
@widths
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_activation(width, dropout):
    def ours(x, bias):
        torch.manual_seed(1)
        return ops.activate(x.clone(), bias, dropout)

    kept = ours(torch.ones(200, width), torch.zeros(width)) > 0
    inputs = torch.randn(200, width), torch.randn(width)
    assert_same_with_gradients(ours, lambda x, bias: (x + bias).relu() * kept / (1 - dropout), *inputs)


@pytest.mark.parametrize(
    ("rows", "inputs", "width"), [(0, 3, 2), (1, 1, 3), (50, 37, 64), (701, 66, 131), (9, 200, 90)]
)
@pytest.mark.parametrize(("has_norm", "dropout"), [(False, 0), (True, 0), (True, 0.3)])
def test_perceptron(rows, inputs, width, has_norm, dropout):
    def ours(x, weight, bias, scale=None, shift=None):
        torch.manual_seed(1)
        norm = SimpleNamespace(weight=scale, bias=shift) if has_norm else None
        return ops.perceptron(x, ops.Dense(weight.T, bias, norm, dropout))

    def formula(x, weight, bias, *affine):
        out = x @ weight.T + bias
        torch.manual_seed(1)
        mask = ops.drop_out(torch.ones(rows, width), dropout)
        return (torch.layer_norm(out, [width], *affine) if has_norm else out).relu() * mask

    vectors = torch.randn(3 if has_norm else 1, width)
    assert_same_with_gradients(ours, formula, torch.randn(rows, inputs), torch.randn(width, inputs), *vectors)


@backends
def test_dropout_masks_are_fair_uncorrelated_and_fresh():
    first, second = ((ops.activate(torch.ones(2000, 64), torch.zeros(64), 0.3) > 0).float() for _ in range(2))
    assert first.mean() == pytest.approx(0.7, abs=0.005)
    assert (first * second).mean() == pytest.approx(0.49, abs=0.005)
    assert (first[1:] * first[:-1]).mean() == pytest.approx(0.49, abs=0.005)
    assert (torch.corrcoef(first.T) - torch.eye(64)).abs().max() < 0.11


@backends
def test_activation_does_not_hide_nan():
    assert ops.activate(torch.full((1, 3), torch.nan), torch.zeros(3)).isnan().all()


@backends
def test_sparse_rows_project_and_select_like_dense_ones():
    x = torch.randn(30, 50) * (torch.rand(30, 50) < 0.05)
    rows, columns = x.nonzero().T
    offsets = torch.searchsorted(rows.contiguous(), torch.arange(31))
    sparse, chosen = (
        ops.SparseRows.from_csr(offsets, columns.int(), x[rows, columns], 50),
        torch.tensor([4, 0, 4, 29]).int(),
    )
    assert_same_with_gradients(
        lambda weight: ops.project(ops.select(sparse, chosen), weight),
        lambda weight: x[chosen].double() @ weight,
        torch.randn(50, 7),
    )


@backends
def test_a_million_neighbours_sum_without_drift():
    block, x = random_block([1_000_000], 50), torch.full((50, 4), 0.1)
    assert_close(ops.aggregate(x, block), torch.full((1, 4), 0.1, dtype=torch.float64))
    assert_close(ops.attend(x, block, *torch.ones(2, 1, 4)), torch.full((1, 4), 0.1, dtype=torch.float64))


def test_a_million_pairs_sum_without_drift():
    block, x, own = random_block([1_000_000], 50), torch.full((50, 4), 0.1), torch.zeros(1, 4)
    expected = x[:1].double()
    assert_close(ops.attend_pairs(x, own, block, torch.ones(1, 4)), expected)
    assert_close(ops.sum_pairs(x, own, block, torch.full([1_000_000], 1e-6)), expected)
    assert_close(ops.summarise_pairs(x, own, block)[:, :4], expected)


def test_results_are_identical_for_any_thread_count():
    block, weights, results = random_block([9] * 4000, 5000), torch.ones(36_000), []
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(5000, 64), (4, 64), (4, 64), (256,)]]
    for threads in (1, 3):
        torch.manual_seed(1)
        with limit_threads(threads):
            out = ops.activate(ops.attend(leaves[0], block, leaves[1], leaves[2], 0.2), leaves[3], 0.5)
            pairs = ops.attend_pairs(leaves[0], out[:, :64], block, leaves[1][:, :16], 0.2)
            out = ops.summarise_pairs(leaves[0], ops.sum_pairs(leaves[0], pairs, block, weights), block)
            results.append([out, *torch.autograd.grad(out, leaves, torch.ones_like(out))])
    assert all(map(torch.equal, *results))


@pytest.mark.skipif(not lanes.ARE_USED, reason="torch does these products")
def test_a_perceptron_is_identical_on_any_team():
    leaves, results = [torch.randn(shape, requires_grad=True) for shape in [(3001, 64), (64, 64), (64,)]], []
    for threads in (1, 3):
        torch.manual_seed(1)
        with Team(threads=threads).on_own_threads():
            out = ops.perceptron(leaves[0], ops.Dense(*leaves[1:], torch.nn.LayerNorm(64), 0.5))
            results.append([out, *torch.autograd.grad(out, leaves, out)])
    assert all(map(torch.equal, *results))


def test_memory_is_recycled_only_when_nothing_refers_to_it():
    release_buffers()
    like = torch.empty(0)
    view = cpu.empty(like, 1000, 1000)[:5].detach()
    address = view.data_ptr()
    other = cpu.empty(like, 1000, 1000)
    assert other.data_ptr() != address
    del view
    assert cpu.empty(like, 990, 1000).data_ptr() == address


@backends
def test_the_wrong_number_of_rows_is_refused():
    with pytest.raises(ValueError, match="reads 23 rows"):
        ops.aggregate(torch.ones(22, 4), random_block([1], 23))
    with pytest.raises(ValueError, match="23 sources and 1 destinations"):
        ops.summarise_pairs(torch.ones(23, 4), torch.ones(2, 4), random_block([1], 23))


@blocks
@widths
def test_the_greatest_messages_and_their_gradients(block, width):
    messages = torch.randn(block.num_edges, width, requires_grad=True)
    rows = messages.split(block.counts.tolist()) if block.num_dst else []
    each = [row.max(0).values if len(row) else messages.new_zeros(width) for row in rows]
    expected = torch.cat([messages[:0], *(row[None] for row in each)])
    found, grad = ops.max_edges(messages, block), torch.randn_like(expected)
    assert torch.equal(found, expected)
    assert torch.equal(*(torch.autograd.grad(out, messages, grad)[0] for out in (found, expected)))
