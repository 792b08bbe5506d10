"""One loop, with pre-training and meta-training as its objectives."""

from fewshot_sp.training.stages import metatrain, pretrain

__all__ = ["metatrain", "pretrain"]
