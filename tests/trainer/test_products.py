import pytest
import torch
from dense import assert_same_with_gradients

from graphmill.trainer import ops
from graphmill.trainer.ops.cpu import perceptron


@pytest.mark.parametrize("is_fused", [True, False])
@pytest.mark.parametrize(
    ("rows", "groups", "inputs", "outputs"),
    [
        (4096, 1, 33, 7),
        (5000, 3, 33, 70),
        (2049, 2, 1, 7),
        (700, 1, 200, 256),
        (1, 4, 1500, 64),
        (0, 2, 5, 3),
    ],
)
def test_grouped_products_match_the_formula(rows, groups, inputs, outputs, is_fused, monkeypatch):
    monkeypatch.setattr(perceptron, "_LARGEST_WEIGHT", 2**20 * is_fused)
    torch.manual_seed(0)
    assert_same_with_gradients(
        ops.linear,
        lambda x, weight: torch.einsum("rgi,gio->rgo", x.view(rows, groups, inputs), weight).flatten(1),
        torch.randn(rows, groups * inputs),
        torch.randn(groups, inputs, outputs),
    )
