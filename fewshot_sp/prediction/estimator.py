"""The classifier with scikit-learn's interface."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from episodes.decoding import ImageLike
from episodes.errors import UserError
from episodes.names import ImageClass, readable
from fewshot_sp.prediction.classifier import Classifier, load_learner
from fewshot_sp.runtime import Runtime


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Labels images from a few examples of each class. Images are paths, PIL images or arrays.

    With no `run` it uses a pretrained `backbone`, and needs no training. A run also reads each class's name:
    its label, or what `names` gives for it. With `reject`, `predict` answers None for none of these.
    """

    def __init__(
        self,
        run: str | Path | None = None,
        backbone: str | None = None,
        names: Mapping[Any, str] | None = None,
        reject: bool = False,
        device: str = "auto",
    ) -> None:
        self.run, self.backbone, self.names, self.reject, self.device = run, backbone, names, reject, device

    def fit(self, X: Sequence[ImageLike], y: Sequence[Any]) -> Self:
        if len(X) != len(y):
            raise UserError(f"There are {len(X)} images and {len(y)} labels.")
        labels, targets = np.unique(y, return_inverse=True)
        names = self.names or {}
        classes = [
            ImageClass(str(label), names.get(label) or readable(str(label))) for label in labels.tolist()
        ]
        learner, runtime = load_learner(self.run, self.backbone), Runtime.choose(self.device)
        classifier, _ = Classifier.fit(
            learner, X, torch.from_numpy(targets), classes, labels.tolist(), runtime
        )
        return self._holding(classifier)

    def predict_proba(self, X: Sequence[ImageLike]) -> np.ndarray:
        """(images, classes), in the order of `classes_`."""
        return self._answers(X)[0]

    def familiarity(self, X: Sequence[ImageLike]) -> np.ndarray:
        """Near 1 for an image typical of its nearest class. A low one suggests none of these."""
        return self._answers(X)[1]

    def predict(self, X: Sequence[ImageLike]) -> np.ndarray:
        probabilities, familiarity = self._answers(X)
        labels = self.classes_[probabilities.argmax(axis=1)]
        if self.reject:
            labels = labels.astype(object)
            labels[familiarity < self.classifier_.rejection_threshold()] = None
        return labels

    def save(self, path: str | Path) -> None:
        """One safetensors file, which `fsp predict --classifier` also reads."""
        check_is_fitted(self)
        self.classifier_.save(path)

    @classmethod
    def load(cls, path: str | Path, **parameters: Any) -> Self:
        return cls(**parameters)._holding(Classifier.load(path))

    def _holding(self, classifier: Classifier) -> Self:
        self.classifier_, self.classes_ = classifier, np.array(classifier.labels)
        return self

    def _answers(self, images: Sequence[ImageLike]) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        if isinstance(images, str | Path):
            raise UserError("Pass a list of images, even for one.")
        probabilities, familiarity = np.empty((len(images), len(self.classes_))), np.empty(len(images))
        for row, answer in enumerate(
            self.classifier_.answers(images, Runtime.choose(self.device), len(images))
        ):
            if isinstance(answer, UserError):
                raise answer
            probabilities[row], familiarity[row] = answer
        return probabilities, familiarity
