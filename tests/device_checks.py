"""CUDA's rules about where a tensor lives, for a simulated GPU whose memory is really the host's.

Marked storage reports `DEVICE`. It cannot become an array, or meet a tensor of the host in one operation.
Nothing is checked during a backward pass, where torch turns such modes off.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cpu", 1)
# An LSTM wants the lengths of its sequences on the host.
_MAY_MIX = {"copy_", "lstm", "__setitem__", "__set__", "_has_compatible_shallow_copy_type"}


def is_on_device(tensor):
    return hasattr(_storage(tensor), "is_on_device")


def mark_on_device(tree):
    for tensor in _tensors(tree):
        _storage(tensor).is_on_device = True


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        if tensor.layout != torch.strided:
            tensor = tensor._values() if tensor.is_sparse else tensor.values()
        return tensor.untyped_storage()


def _tensors(tree):
    if isinstance(tree, tuple | list):
        return [tensor for part in tree for tensor in _tensors(part)]
    return [tree] if isinstance(tree, Tensor) else []


class DeviceRules(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        tensors = _tensors([*arguments, *options.values()])
        is_there = any(map(is_on_device, tensors))
        if name in ("to", "cpu"):
            return _moved(function, arguments, options)
        if is_there and name in ("device", "is_cpu"):
            return DEVICE if name == "device" else False
        if is_there and name in ("numpy", "__array__") and not options.get("force"):
            raise TypeError("a tensor on the device cannot become an array")
        if is_there and name not in _MAY_MIX:
            # The host may give scalars, and indices into the device's tensors.
            checked = tensors[:1] if name == "__getitem__" else [part for part in tensors if part.dim()]
            if not all(map(is_on_device, checked)):
                raise RuntimeError(f"{name} got tensors on both the device and the host")
        result = function(*arguments, **options)
        if options.get("device") is not None:
            is_there = options["device"] == DEVICE
        if is_there:
            mark_on_device([part for part in _tensors(result) if not any(part is given for given in tensors)])
        return result


def _moved(function, arguments, options):
    tensor, *targets = [*arguments, options.get("device")]
    devices = [torch.device("cpu")] * (function is Tensor.cpu)
    for target in targets:
        if isinstance(target, Tensor):
            devices.append(DEVICE if is_on_device(target) else target.device)
        elif isinstance(target, str | torch.device):
            devices.append(torch.device(target))
    goes_there = devices[0] == DEVICE if devices else is_on_device(tensor)
    result = function(*arguments, **options)
    if goes_there != is_on_device(tensor):
        result = result.clone()
    elif result.dtype == tensor.dtype:
        return tensor
    if goes_there:
        mark_on_device(result)
    return result
