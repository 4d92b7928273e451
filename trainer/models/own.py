"""A user's own module, named in a job as `package.module:Class`."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, JsonValue, ValidationInfo, model_validator
from torch import Tensor, nn

from graphmill.common.dgl_import import import_dgl
from graphmill.common.errors import InputError, suggest
from graphmill.common.pyg_import import pyg_importable
from graphmill.common.section import Location
from graphmill.samplers import Block
from graphmill.storage.graph import Graph
from graphmill.trainer import ops
from graphmill.trainer.models.interop import Inputs
from graphmill.trainer.models.network import NO_SIDES, Architecture, Network, Sides, rows_in_use


class Own(Architecture):
    """With `engine: dgl` the module is called as `module(blocks, x)`, and otherwise as `module(batch)`."""

    type: Annotated[str, Field(pattern=r"^\w[\w.]*:\w+$")] = "package.module:Class"
    args: dict[str, JsonValue] | None = None
    """The class's keywords. `$inputs`, `$hidden`, `$outputs`, `$layers` and `$dropout` stand for those
    values. Default: the first three, by position."""
    path: Location | None = None
    """A folder to import from, after the installed packages. Default: the job file's."""

    in_dgl: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _look_beside_the_job(cls, values: Any, info: ValidationInfo) -> Any:
        return {"path": "."} | values if isinstance(values, dict) and info.context else values

    def fitted(self, graph: Graph, nodes: np.ndarray) -> Self:
        """Record where the class was found, since workers do not share this process's search path."""
        module = sys.modules[self._class().__module__]
        if not (file := getattr(module, "__file__", None)):
            return self
        depth = module.__name__.count(".") + hasattr(module, "__path__")
        return self.with_defaults(path=str(Path(file).absolute().parents[depth]))

    def build(self, inputs: int, outputs: int | None, sides: Sides = NO_SIDES) -> Network:
        outputs = outputs or self.hidden
        assert outputs
        known = {"$inputs": inputs, "$hidden": self.hidden, "$outputs": outputs}
        positional = [*known.values()] if self.args is None else []
        known |= {"$layers": self.layers, "$dropout": self.dropout}  # type: ignore[dict-item]
        keywords = {name: known.get(str(value), value) for name, value in (self.args or {}).items()}
        try:
            return OwnNetwork(self, self._class()(*positional, **keywords), outputs)
        except TypeError as error:
            raise InputError(
                f"{self.type} cannot be made: {error}. Give its arguments in model.args, "
                "such as {in_size: $inputs, out_size: $outputs}."
            ) from None

    def _class(self) -> Any:
        module_name, name = self.type.split(":")
        if self.engine == "dgl":
            import_dgl()  # first, so that the module's own `import dgl` succeeds
        if self.path and self.path not in sys.path:
            sys.path.append(self.path)
        try:
            with pyg_importable():
                module = importlib.import_module(module_name)
        except ImportError as error:
            raise InputError(
                f"model.type {self.type} cannot be imported: {error}. Install it, or name its folder in "
                "model.path. A module that imports DGL needs model.engine=dgl."
            ) from None
        classes = [key for key, value in vars(module).items() if _is_module_class(value)]
        if name not in classes:
            raise InputError(f"{module_name} has no torch module named {name!r}. {suggest(name, classes)}")
        return getattr(module, name)


class OwnNetwork(Network):
    def __init__(self, settings: Own, module: nn.Module, outputs: int) -> None:
        super().__init__(settings, outputs)
        self.module, self._settings = module, settings

    def propagate(self, x: ops.Rows, blocks: Sequence[Block]) -> Tensor:
        x, blocks = rows_in_use(x, blocks, exactly=True)
        batch, shape = Inputs(ops.dense_rows(x), blocks), (blocks[-1].num_dst, self.width)
        if not shape[0]:  # a worker's share of a batch may be empty, which few modules expect
            return batch.x.new_zeros(shape).requires_grad_()
        out = self.module(batch.to_dgl(), batch.x) if self._settings.engine == "dgl" else self.module(batch)
        if getattr(out, "shape", None) != shape:
            found = tuple(out.shape) if isinstance(out, Tensor) else f"a {type(out).__name__}"
            raise InputError(
                f"{self._settings.type} must return a tensor of shape {shape} for this batch, but gave "
                f"{found}. Check that it uses all {len(blocks)} blocks, or set model.layers to its depth."
            )
        return out


def _is_module_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)
