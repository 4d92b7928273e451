import sys
from pathlib import Path

import numpy as np
import pytest
from graphs import communities, write_job

import graphmill as gm

SOURCE = """
import graphmill as gm
from torch import nn

class Tied(nn.Module):
    def __init__(self, inputs, classes, depth=2):
        super().__init__()
        self.first, self.depth = nn.Linear(inputs, classes), depth
        self.again = self.first

    def forward(self, batch):
        x = self.again(batch.x)
        for block in batch.blocks[: self.depth]:
            x = gm.ops.aggregate(x, block)
        return x
"""
ARGS = "args: {inputs: $inputs, classes: $outputs}"


@pytest.fixture
def own(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("mine").mkdir()
    Path("mine/nets.py").write_text(SOURCE)
    yield lambda model: gm.train(
        write_job(communities(), f"train: {{epochs: 30, lr: 0.05}}\nmodel: {{{model}}}"), progress=False
    )
    for name in ("mine", "mine.nets"):
        sys.modules.pop(name, None)


def test_a_class_beside_the_job_trains_and_is_imported_again_only_with_leave(own):
    result = own(f"type: 'mine.nets:Tied', {ARGS}")
    del sys.modules["mine.nets"]
    with pytest.raises(gm.InputError, match="allow_code=True"):
        gm.load_model(result.model)
    assert "mine.nets" not in sys.modules
    table, nodes = gm.load_model(result.model, allow_code=True).predict(), communities()["nodes"]
    is_right = np.array(table["prediction"]) == np.array(nodes["label"])
    assert is_right[np.array(nodes["split"]) == "test"].mean() == result.metrics["test"]["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("type: 'yours.nets:Tied'", "cannot be imported.*model.path"),
        ("type: 'mine.nets:Tide'", "no torch module named 'Tide'"),
        ("type: 'mine.nets:Tied', args: {size: 3}", "cannot be made.*model.args"),
        ("type: 'mine.nets:Tied', args: {inputs: 8, classes: 3, depth: 1}", "uses all 2 blocks"),
    ],
)
def test_a_faulty_class_gets_one_message(own, model, message):
    with pytest.raises(gm.InputError, match=message):
        own(model)
