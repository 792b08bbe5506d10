"""Backbones, cut into a trunk and a tail, and the prompt that enters between them."""

from fewshot_sp.models.backbone import Backbone
from fewshot_sp.models.network import Network, Readout

__all__ = ["Backbone", "Network", "Readout"]
