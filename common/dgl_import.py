"""The one place that imports DGL, whose last release predates current torch."""

import contextlib
import importlib
import io
import os
import shlex
import sys
import sysconfig
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from graphmill.common.errors import InputError

_GRAPHBOLT = "dgl.graphbolt"


def import_dgl() -> Any:
    """Return the `dgl` module. After this call, a plain `import dgl` works too.

    DGL imports GraphBolt, which loads only beside the torch that it was built for. Where it does not,
    an empty module takes its place, and the rest of DGL works.
    """
    if sys.modules.get("dgl"):
        importlib.import_module("dgl.nn")
        return sys.modules["dgl"]
    if not find_spec("dgl"):
        raise _unusable("is not installed")
    os.environ.setdefault("DGLBACKEND", "pytorch")  # or DGL writes its choice to the home folder
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # standard output may be one JSON document
            _import_with_or_without_graphbolt()
    except (ImportError, OSError) as error:
        raise _unusable(f"cannot be imported: {error}") from None
    return sys.modules["dgl"]


def has_cuda() -> bool:
    """Say whether this build of DGL can compute on a GPU."""
    dgl = import_dgl()
    try:
        return bool(dgl.ndarray.gpu(0).exist)
    except dgl.DGLError:
        return False


def require_cuda() -> None:
    if not has_cuda():
        raise InputError(
            f"DGL {import_dgl().__version__} was built without CUDA, so model.engine=dgl cannot use the GPU. "
            "Install a CUDA build of DGL, or set resources.gpus_per_worker=0 or model.engine=native."
        )


def _unusable(cause: str) -> InputError:
    packages = shlex.quote(sysconfig.get_path("purelib"))
    return InputError(
        f"DGL {cause}. Train with model.engine=native, or install its last wheel, which is for Python 3.12 "
        "and runs on later ones:\n  pip uninstall --yes dgl\n  pip install scipy tqdm\n"
        f"  pip install --no-deps --python-version 3.12 --target {packages} dgl==2.1.0"
    )


def _import_with_or_without_graphbolt() -> None:
    try:
        importlib.import_module("dgl.nn")
    except (ImportError, OSError):
        for name in [name for name in sys.modules if name.partition(".")[0] == "dgl"]:
            del sys.modules[name]
        sys.modules[_GRAPHBOLT] = ModuleType(_GRAPHBOLT, "Left empty: GraphBolt does not load on this torch.")
        importlib.import_module("dgl.nn")
