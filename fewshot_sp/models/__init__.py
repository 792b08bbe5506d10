"""Backbones, cut into a trunk and a tail, and the prompt that enters between them."""

from fewshot_sp.models.network import Network

__all__ = ["Network"]
