"""A classifier from names and a few images. `fewshot_sp.FewShotClassifier` is the same for scikit-learn."""

from fewshot_sp.prediction.commands import export, predict, score

__all__ = ["export", "predict", "score"]
