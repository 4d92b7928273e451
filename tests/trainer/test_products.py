import pytest
import torch
from dense import assert_same_with_gradients

from graphmill.trainer import ops
from graphmill.trainer.ops import products


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize(
    ("rows", "groups", "inputs"), [(4096, 1, 33), (5000, 3, 33), (2049, 2, 1), (2048, 1, 7)]
)
def test_products_in_chunks_match_the_formula(rows, groups, inputs, monkeypatch):
    monkeypatch.setattr(products, "_PREFER_ONEDNN", True)
    torch.manual_seed(0)
    assert_same_with_gradients(
        ops.linear,
        lambda x, weight: torch.einsum("rgi,gio->rgo", x.view(rows, groups, -1), weight).flatten(1),
        torch.randn(rows, groups * inputs),
        torch.randn(groups, inputs, 7),
    )
