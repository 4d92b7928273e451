"""A graph spread over machines: each keeps a range of the nodes, and asks the others for the rest."""

from graphmill.trainer.sharded.layout import Layout, SortedShare
from graphmill.trainer.sharded.site import open_sharded_site

__all__ = ["Layout", "SortedShare", "open_sharded_site"]
