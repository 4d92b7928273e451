"""Mini-batch training of graph neural networks, from node and edge tables to predictions.

Names load on first use, so that importing graphmill does not import torch.
"""

from typing import TYPE_CHECKING, Any

from graphmill.common.imports import load as _load

if TYPE_CHECKING:
    from graphmill import samplers
    from graphmill.common.dgl_import import import_dgl
    from graphmill.common.errors import GraphmillError, InputError
    from graphmill.common.pyg_import import import_pyg
    from graphmill.deploy.client import Client
    from graphmill.deploy.importing import import_graph
    from graphmill.deploy.job import Job
    from graphmill.deploy.runs import Result
    from graphmill.deploy.schedules import Scheduler
    from graphmill.deploy.scoring import load_model, score
    from graphmill.deploy.training import resume, train
    from graphmill.storage.append import append
    from graphmill.storage.conversions import from_dgl, from_pyg
    from graphmill.storage.graph import Graph, open_graph
    from graphmill.trainer import ops
    from graphmill.trainer.bundle import Model
    from graphmill.trainer.loader import Loader

__all__ = [
    "Client",
    "Graph",
    "GraphmillError",
    "InputError",
    "Job",
    "Loader",
    "Model",
    "Result",
    "Scheduler",
    "append",
    "from_dgl",
    "from_pyg",
    "import_dgl",
    "import_graph",
    "import_pyg",
    "load_model",
    "open_graph",
    "ops",
    "resume",
    "samplers",
    "score",
    "train",
]

_PACKAGES = {"ops": "trainer.ops", "samplers": "samplers"}
_HOMES = {
    "common.dgl_import": ["import_dgl"],
    "common.pyg_import": ["import_pyg"],
    "common.errors": ["GraphmillError", "InputError"],
    "deploy.client": ["Client"],
    "deploy.importing": ["import_graph"],
    "deploy.job": ["Job"],
    "deploy.runs": ["Result"],
    "deploy.schedules": ["Scheduler"],
    "deploy.scoring": ["load_model", "score"],
    "deploy.training": ["resume", "train"],
    "storage.append": ["append"],
    "storage.conversions": ["from_dgl", "from_pyg"],
    "storage.graph": ["Graph", "open_graph"],
    "trainer.bundle": ["Model"],
    "trainer.loader": ["Loader"],
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return _load("importlib.metadata").version("graphmill")
    if name in _PACKAGES:
        return _load(f"graphmill.{_PACKAGES[name]}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(_load(f"graphmill.{module}"), name)
    raise AttributeError(f"module 'graphmill' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
