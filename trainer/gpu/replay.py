"""A step as one CUDA graph, since launching its many short kernels takes longer than running them."""

from collections.abc import Callable
from typing import Any

import torch

from graphmill.samplers.cuda import map_tensors, tensors_in, uncached
from graphmill.trainer.gpu.runtime import Gpu


class Replay:
    """Stands for `function`, on inputs of the same shapes as `example`. Each call overwrites the last result.

    The function's Python runs only now, so whatever varies between calls must reach it in a tensor.
    """

    def __init__(self, gpu: Gpu, function: Callable[..., Any], *example: Any) -> None:
        inputs = map_tensors(torch.clone, example)
        self._inputs = tensors_in(inputs)
        # A block would remember its other forms from the warm-up, and the recording would leave them out.
        self._replay, self._result = gpu.capture(lambda: function(*uncached(inputs)))

    def __call__(self, *inputs: Any) -> Any:
        for recorded, tensor in zip(self._inputs, tensors_in(inputs), strict=True):
            assert recorded.shape == tensor.shape, "a recorded step has fixed shapes"
            recorded.copy_(tensor)
        self._replay()
        return self._result
