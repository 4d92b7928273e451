"""From a table's raw columns to a model's input rows. The model owns this encoding, and saves it."""

from graphmill.trainer.features.choice import Reserved, given_features, require_known
from graphmill.trainer.features.encoder import Encoder
from graphmill.trainer.features.encoders import Encoders
from graphmill.trainer.features.giveaway import GivesLabelAway
from graphmill.trainer.features.layout import shared

__all__ = ["Encoder", "Encoders", "GivesLabelAway", "Reserved", "given_features", "require_known", "shared"]
