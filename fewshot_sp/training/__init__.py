"""One loop, with pre-training and meta-training as its objectives."""

from fewshot_sp.training.loop import Trainer
from fewshot_sp.training.objective import Objective
from fewshot_sp.training.optimizers import adamw
from fewshot_sp.training.stages import metatrain, pretrain

__all__ = ["Objective", "Trainer", "adamw", "metatrain", "pretrain"]
