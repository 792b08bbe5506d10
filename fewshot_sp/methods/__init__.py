"""What meta-training optimises, and how it adapts to an episode."""

from fewshot_sp.methods.method import Method, Setup

__all__ = ["Method", "Setup"]
