"""Compile every kernel that a full-sized training step launches, for one architecture, with no GPU.

The step runs on torch's `meta` device, whose tensors have shapes but no values. So it also fails if the host
reads any value back, or if a tensor is left on the CPU. It prints the names of the kernels that it compiled.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from graphmill.samplers import Neighbor
from graphmill.samplers.cuda import DeviceNeighbor, Request
from graphmill.trainer import ops
from graphmill.trainer.models import Gat, Sage
from graphmill.trainer.ops import backend

NODES, EDGES, SEEDS = 2_450_000, 124_000_000, 1024
ARCHITECTURE, DTYPE = int(sys.argv[1]), getattr(torch, sys.argv[2])


class Driver:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", ARCHITECTURE, 32)


def compile_only(kernel, *arguments, run=triton.JITFunction.run, **options):
    assert all(part.is_meta for part in arguments if isinstance(part, torch.Tensor))
    compiled = run(kernel, *arguments, **options | {"warmup": True})
    assert compiled.asm["cubin"]
    assert f".target sm_{ARCHITECTURE}" in compiled.asm["ptx"]
    print(compiled.name)


def blank(dtype, *shape):
    return torch.empty(shape, dtype=dtype, device="meta")


triton.runtime.driver.set_active(Driver())
triton.JITFunction.run = compile_only
backend.is_on_gpu = lambda tensor: tensor.is_meta

sampler = DeviceNeighbor(
    Neighbor(fanout=[15, 10, 5]), blank(torch.int64, NODES + 1), blank(torch.int32, EDGES)
)
batch = sampler.sample(Request(blank(torch.int32, SEEDS), blank(torch.float32, SEEDS), blank(torch.int64, 3)))
for settings in (Sage(layers=3, hidden=256), Gat(layers=3, hidden=256, attention_dropout=0.1)):
    network = settings.build(100, 47).to("meta")
    with backend.dropout_keys_from(blank(torch.int64, 8)):
        out = ops.take(network(blank(DTYPE, NODES, 100), batch.blocks), batch.seed_rows)
    out.float().sum().backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())
