"""A classifier from a few labelled images. `fewshot_sp.FewShotClassifier` is the same for scikit-learn."""

from fewshot_sp.prediction.commands import export, predict

__all__ = ["export", "predict"]
