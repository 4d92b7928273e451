"""Models: short `nn.Module`s on the shared operations, each beside the section that configures it."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo

from graphmill.common.section import section_of_type
from graphmill.trainer.models.deepwalk import DeepWalk
from graphmill.trainer.models.fixed_point import FixedPoint
from graphmill.trainer.models.gat import Gat, Gatv2
from graphmill.trainer.models.gcn import Gcn
from graphmill.trainer.models.ggnn import Ggnn
from graphmill.trainer.models.gin import Gin
from graphmill.trainer.models.graphnet import GraphNet
from graphmill.trainer.models.layer import Hop
from graphmill.trainer.models.mlp import Mlp
from graphmill.trainer.models.mpnn import Mpnn
from graphmill.trainer.models.network import Architecture, Network, Sides
from graphmill.trainer.models.own import Own
from graphmill.trainer.models.pna import Pna
from graphmill.trainer.models.sage import Sage
from graphmill.trainer.models.stack import Stack

__all__ = [
    "MODELS",
    "AnyArchitecture",
    "Architecture",
    "Gat",
    "Hop",
    "Network",
    "Own",
    "Sage",
    "Sides",
    "Stack",
]

MODELS: list[type[Architecture]] = [
    Sage,
    Gat,
    Gatv2,
    Gcn,
    Gin,
    Pna,
    Ggnn,
    Mpnn,
    GraphNet,
    FixedPoint,
    DeepWalk,
    Mlp,
]
_built_in = section_of_type(MODELS)


def _architecture(values: Any, info: ValidationInfo) -> Any:
    values = {"type": values} if isinstance(values, str) else values
    is_own = isinstance(values, dict) and ":" in str(values.get("type"))
    return Own.model_validate(values, context=info.context) if is_own else _built_in(values)


AnyArchitecture = Annotated[SerializeAsAny[Architecture], BeforeValidator(_architecture)]
