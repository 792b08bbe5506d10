"""CPKP's own protocol: K shots of every class, frozen encoders, top-1 on fixed test images."""

from fewshot_sp.tuning.protocol import tune

__all__ = ["tune"]
