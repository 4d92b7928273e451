"""Kernels on torch's own threads.

After each of its operations, torch's OpenMP threads spin for some milliseconds. Other threads would
compete with them for the cores, whereas these are awake and start at once.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from graphmill.common import threads
from graphmill.common.jit import inline

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_parallel = getattr(ctypes.CDLL(None), "GOMP_parallel", None)  # importing torch has loaded it, on Linux
_thread = numba.types.ExternalFunction("omp_get_thread_num", numba.int32())
_threads = numba.types.ExternalFunction("omp_get_num_threads", numba.int32())

IS_LOADED = _parallel is not None


def team_size() -> int:
    """Use all of the team or only this thread: OpenMP ends the threads that a smaller team leaves out."""
    return min(torch.get_num_threads(), threads.thread_count())


def _on_openmp(work: Callable[[], None], count: int) -> None:
    if _parallel is None:
        return threads.on_pool(work, count)
    errors: list[BaseException] = []

    def task(_: int) -> None:
        try:
            work()
        except BaseException as error:  # nothing can be raised through C
            errors.append(error)

    _parallel(_Task(task), None, team_size(), 0)
    if errors:
        raise errors[0]


in_slices = partial(threads.in_slices, run=_on_openmp)


@intrinsic
def on_team(typing_context: Any, size: Any, function: Any, arguments: Any) -> Any:
    """Within a kernel, call another on each of `size` threads.

    `in_slices` enters Python on every thread, which costs more than it saves on work of 100 microseconds.
    """
    called = function.dispatcher.get_compile_result(function.get_call_type(typing_context, arguments, {}))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, word, void = cgutils.voidptr_t, cgutils.int32_t, ir.VoidType()
        shared = cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, [values[2], word(0)]))
        task = ir.Function(
            builder.module, ir.FunctionType(void, [pointer]), builder.module.get_unique_name("task")
        )
        task.linkage, inner = "internal", ir.IRBuilder(task.append_basic_block())
        given = inner.bitcast(task.args[0], shared.type)
        unpacked = cgutils.unpack_tuple(inner, inner.load(cgutils.gep_inbounds(inner, given, 0, 0)))
        status, _ = context.call_internal_no_propagate(inner, called.fndesc, called.signature, unpacked)
        with inner.if_then(status.is_error):
            inner.store(word(1), cgutils.gep_inbounds(inner, given, 0, 1))
        inner.ret_void()

        context.add_linking_libs([called.library])
        shape = ir.FunctionType(void, [task.type, pointer, word, word])
        parallel = cgutils.get_or_insert_function(builder.module, shape, "GOMP_parallel")
        builder.call(parallel, [task, builder.bitcast(shared, pointer), values[0], word(0)])
        with builder.if_then(
            cgutils.is_true(builder, builder.load(cgutils.gep_inbounds(builder, shared, 0, 1)))
        ):
            context.call_conv.return_user_exc(builder, MemoryError)  # a kernel has no other way to fail

    return numba.void(numba.int32, function, arguments), generate


@inline
def own_range(count: int) -> tuple[int, int]:
    """Return this thread's part under `on_team`. It is always the same, so its rows stay in its cache."""
    return count * _thread() // _threads(), count * (_thread() + 1) // _threads()
