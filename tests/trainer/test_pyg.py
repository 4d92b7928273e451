"""Each test starts a process, since PyG loads only once in each."""

import json
import subprocess
import sys
from pathlib import Path

from graphs import command, communities, write_job

MODEL = """
from torch import nn
from torch_geometric.nn import SAGEConv

class Net(nn.Module):
    def __init__(self, inputs, hidden, outputs):
        super().__init__()
        self.convs = nn.ModuleList([SAGEConv(inputs, hidden), SAGEConv(hidden, outputs)])

    def forward(self, batch):
        x = batch.x
        for conv, (edges, (_, destinations)) in zip(self.convs, batch.to_pyg().layers):
            x = conv((x, x[:destinations]), edges)
        return x
"""
POOLING = """
import torch, graphmill as gm
before = getattr(torch.jit, "script", None)
pool = gm.import_pyg().nn.TopKPooling(2, ratio=3)  # which returns the classes that PyG would compile
rows = pool(torch.rand(5, 2), torch.tensor([[0], [1]]))[0]
print(len(rows), getattr(torch.jit, "script", None) is before)
"""
TOO_LATE = """
import torch, graphmill as gm
vars(torch.jit).pop("script", None)
try:
    import torch_geometric
except AttributeError:
    gm.import_pyg()
"""


def test_a_jobs_own_model_may_import_pyg():
    Path("pyg_model.py").write_text(MODEL)
    job = write_job(communities(), 'model: {type: "pyg_model:Net", layers: 2}\ntrain: {epochs: 20}')
    trained = command("train", job, "--json")
    assert trained.returncode == 0, trained.stderr
    assert json.loads(trained.stdout)["metrics"]["test"]["accuracy"] > 0.85


def test_pyg_works_uncompiled_and_torch_is_left_as_it_was():
    assert subprocess.check_output([sys.executable, "-c", POOLING], text=True) == "3 True\n"


def test_a_failed_import_is_named():
    failed = subprocess.run([sys.executable, "-c", TOO_LATE], capture_output=True, text=True, check=False)
    assert "Restart Python, and call gm.import_pyg() first" in failed.stderr.splitlines()[-1]
