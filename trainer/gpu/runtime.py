"""Every use of CUDA's memory, streams and graphs. The tests put a simulation in this class's place."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from graphmill.samplers.cuda import tensors_in


class Gpu:
    """The calling thread's current GPU, which computes on that thread's current stream."""

    def __init__(self) -> None:
        self.device = torch.device("cuda", torch.cuda.current_device())
        self.name = torch.cuda.get_device_name(self.device)
        self._compute = torch.cuda.current_stream(self.device)
        self._feed = torch.cuda.Stream(self.device, priority=-1)  # its short kernels go ahead of a step's

    def free_bytes(self) -> int:
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.device)[0]

    def pinned(self, like: Tensor, *shape: int) -> Tensor:
        """Return a buffer to upload from. torch recycles it, but not before the upload has ended."""
        return torch.empty(shape, dtype=like.dtype, pin_memory=True)

    def upload(self, tensor: Tensor) -> Tensor:
        """Queue a copy to the device, and do not wait for it."""
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def mark(self) -> Callable[[], None]:
        """Return a function that waits for the computing that has been queued so far."""
        return self._compute.record_event().synchronize

    def on_second_stream[Result](self, make: Callable[[], Result]) -> Result:
        """Run `make` beside the computing, from any thread. Its tensors are complete on return."""
        with torch.cuda.device(self.device), torch.cuda.stream(self._feed):
            result = make()
            self._feed.synchronize()
        for tensor in tensors_in(result):
            tensor.record_stream(self._compute)  # or its memory could be reused while a step reads it
        return result

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """Lend the CPU's seed to this GPU's generator, which torch's dropout in a user's model draws from."""
        generator = torch.cuda.default_generators[self.device.index]
        before = generator.get_state()
        generator.manual_seed(torch.initial_seed())
        try:
            yield
        finally:
            generator.set_state(before)

    def capture[Result](self, function: Callable[[], Result]) -> tuple[Callable[[], Any], Result]:
        """Record `function` as a CUDA graph. Return its replay, and the result that each replay refills."""
        stream, graph = torch.cuda.Stream(self.device), torch.cuda.CUDAGraph()
        stream.wait_stream(self._compute)
        with torch.cuda.stream(stream):
            function()  # compiling kernels and starting cuBLAS cannot be recorded
        gc.collect()  # freeing an older graph would spoil the recording
        # NCCL's watchdog thread calls CUDA meanwhile, which the default mode forbids.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            result = function()
        return graph.replay, result


@contextmanager
def float32_sums() -> Iterator[None]:
    """Stop cuBLAS from adding the parts of a bfloat16 product in bfloat16."""
    settings = torch.backends.cuda.matmul
    before = settings.allow_bf16_reduced_precision_reduction
    settings.allow_bf16_reduced_precision_reduction = False
    try:
        yield
    finally:
        settings.allow_bf16_reduced_precision_reduction = before
