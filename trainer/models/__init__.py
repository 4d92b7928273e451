"""Models: short `nn.Module`s on the shared operations, each beside the section that configures it."""

from graphmill.trainer.models.gat import Gat
from graphmill.trainer.models.sage import Sage
from graphmill.trainer.models.stack import Architecture, Layer, Stack

__all__ = ["Architecture", "Gat", "Layer", "Sage", "Stack"]
