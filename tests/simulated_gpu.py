"""A stand-in for `runtime.Gpu`: host memory, Triton's interpreter, and a tape in place of a CUDA graph."""

from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import torch
from device_checks import DEVICE, DeviceRules, is_on_device
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from triton.runtime.interpreter import InterpretedFunction

from graphmill.common import devices


class SimulatedGpu:
    device, name = DEVICE, "Simulated GPU"

    def free_bytes(self):
        return 2**34

    def pinned(self, like, *shape):
        return like.new_empty(shape)

    def upload(self, tensor):
        assert not is_on_device(tensor), "only the host's memory can be pinned"
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor).to(DEVICE)

    def mark(self):
        return lambda: None

    def on_second_stream(self, make):
        with DeviceRules():  # which each thread must enter
            return make()

    def seeded(self):
        return nullcontext()

    def capture(self, function):
        """Like a CUDA graph, the replay repeats the same calls on the same memory, and nothing else."""
        function()
        tape, run = _Tape(), InterpretedFunction.run

        def launch(*arguments, **options):
            tape.calls.append((partial(run, *arguments, **options), None))
            with _disable_current_modes():
                run(*arguments, **options)

        with tape, patch.object(InterpretedFunction, "run", launch):
            result = function()
        return tape.replay, result


def is_on_gpu(tensor):
    """The gradients that autograd makes have no mark."""
    is_going_back = torch._C._current_graph_task_id() >= 0
    return is_on_device(tensor) or (is_going_back and devices.gpu_count() > 0)


def speed_up_interpreter(monkeypatch):
    """The interpreter sets up `triton.language` on every call of a helper. Once in each launch is enough."""
    run, call, ready = InterpretedFunction.run, InterpretedFunction.__call__, set()

    def run_afresh(*arguments, **options):
        ready.clear()
        if torch._C._is_torch_function_mode_enabled():  # `DeviceRules`
            assert all(is_on_device(part) for part in arguments if torch.is_tensor(part))
        with torch._C.DisableTorchFunction():
            return run(*arguments, **options)

    def call_directly(helper, *arguments, **options):
        if helper.fn.__module__ in ready:
            return helper.rewrite()(*arguments, **options)
        ready.add(helper.fn.__module__)
        return call(helper, *arguments, **options)

    monkeypatch.setattr(InterpretedFunction, "run", run_afresh)
    monkeypatch.setattr(InterpretedFunction, "__call__", call_directly)


class _Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert not {torch.Tag.data_dependent_output, torch.Tag.nondeterministic_seeded} & set(operation.tags)
        call = partial(operation, *arguments, **options or {})
        with torch._C.DisableTorchFunction():
            result = call()
        if not operation.is_view:
            self.calls.append((call, result))
        return result

    def replay(self):
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for call, recorded in self.calls:
                for old, new in zip(tree_leaves(recorded), tree_leaves(call()), strict=True):
                    if old is not new:
                        assert old.shape == new.shape
                        old.copy_(new)
