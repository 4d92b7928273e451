"""Models: short `nn.Module`s on the shared operations, each beside the section that configures it."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo

from graphmill.common.section import section_of_type
from graphmill.trainer.models.gat import Gat
from graphmill.trainer.models.gcn import Gcn
from graphmill.trainer.models.gin import Gin
from graphmill.trainer.models.network import Architecture, Network
from graphmill.trainer.models.own import Own
from graphmill.trainer.models.sage import Sage
from graphmill.trainer.models.stack import Layer, Stack

__all__ = ["MODELS", "AnyArchitecture", "Architecture", "Gat", "Layer", "Network", "Own", "Sage", "Stack"]

MODELS: list[type[Architecture]] = [Sage, Gat, Gcn, Gin]
_built_in = section_of_type(MODELS)


def _architecture(values: Any, info: ValidationInfo) -> Any:
    values = {"type": values} if isinstance(values, str) else values
    is_own = isinstance(values, dict) and ":" in str(values.get("type"))
    return Own.model_validate(values, context=info.context) if is_own else _built_in(values)


AnyArchitecture = Annotated[SerializeAsAny[Architecture], BeforeValidator(_architecture)]
