"""The classifier with scikit-learn's interface."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from episodes.decoding import ImageLike
from episodes.errors import UserError, some
from episodes.names import ImageClass, readable
from episodes.photos import Photos
from fewshot_sp.prediction.answers import Answerer, Answers, Result
from fewshot_sp.prediction.classifier import Classifier
from fewshot_sp.prediction.report import claim_report, write_report
from fewshot_sp.prediction.scoring import scored
from fewshot_sp.prediction.sorting import claim_folder, sort_into
from fewshot_sp.prediction.sources import Source, extensible, keeping_names
from fewshot_sp.prediction.storage import save_classifier
from fewshot_sp.prediction.suggestions import suggestions


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Labels images from their classes' names and a few examples.

    `X` is one image or any number: paths, bytes, open files, PIL images, arrays or tensors.

    Args:
        run, backbone: The run, or else the pretrained backbone, that embeds the images.
        names: Each label's name, where the label is not that, or a list of classes. With a vision-language
            backbone, a class here that has no example is known by its name alone. "none" uses no names.
        reject, keep_known: `predict` answers None for none of these, and keeps that share of known photos.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        head: How features are classified. The default is `names`, or the run's own.
        classifier: A saved one, whose network and head serve in place of a run or a backbone. `load` sets it.
        settings: Dotted keys and their values, as `fsp predict --set` takes them.
    """

    def __init__(
        self,
        run: str | Path | None = None,
        backbone: str | None = None,
        names: Mapping[Any, str] | Sequence[str] | None = None,
        reject: bool = False,
        device: str = "auto",
        keep_known: float | None = None,
        head: str | None = None,
        classifier: str | Path | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.run, self.backbone, self.names, self.reject, self.device = run, backbone, names, reject, device
        self.keep_known, self.head, self.classifier, self.settings = keep_known, head, classifier, settings

    def fit(self, X: ImageLike = (), y: Iterable[Any] = ()) -> Self:
        """Starts afresh from the examples `X` and their labels `y`, or with neither from `names` alone."""
        source = self._source()
        if not self.classifier:
            return self._add(source.new(), X, y)
        saved = source.load()
        return self._add(extensible(saved.emptied()), X, y, saved if isinstance(saved, Classifier) else None)

    def partial_fit(self, X: ImageLike = (), y: Iterable[Any] = ()) -> Self:
        """Adds examples, and any new classes of `y` or `names`. It answers as if fitted all at once."""
        return (
            self._add(extensible(self.classifier_), X, y) if hasattr(self, "classifier_") else self.fit(X, y)
        )

    def predict_proba(self, X: ImageLike) -> np.ndarray:
        """(images, classes), in the order of `classes_`."""
        return (
            self._answers(X)
            .probabilities.double()
            .numpy()[:, self.classifier_.ways_of(self.classes_.tolist())]
        )

    def familiarity(self, X: ImageLike) -> np.ndarray:
        """Near 1 for an image that is typical of the examples. A low one suggests none of these."""
        return self._answers(X).familiarity.double().numpy()

    def predict(self, X: ImageLike) -> np.ndarray:
        """A label for each image."""
        answers = self._answers(X)
        labels = np.array([*answers.labels, None], object)[answers.choices]
        return labels if self.reject else labels.astype(self.classes_.dtype)

    def score(self, X: ImageLike, y: Iterable[Any], sample_weight: Any = None) -> float:
        """The share of right answers. "None of these" is right only for a label that the classifier lacks."""
        answers = self._answers(X)
        ways = self.classifier_.ways_of(_labels(y, answers.photos))
        return float(np.average(np.equal(ways, answers.choices), weights=sample_weight))

    def evaluate(self, X: ImageLike, y: Iterable[Any]) -> Result:
        """What `fsp score` gives: `accuracy`, `per_class`, `confusion` and `mean_probability`."""
        answers = self._answers(X)
        return scored(self.classifier_, answers, _labels(y, answers.photos))

    def suggest(self, X: ImageLike, count: int) -> np.ndarray:
        """The indices of that many images that are most worth labelling next."""
        answers = self._answers(X)
        return np.array(suggestions(self.classifier_, answers, count), int)

    def sort_into(self, X: Iterable[str | Path], folder: str | Path, link: bool = False) -> list[Path]:
        """Copies or links each file into a folder for its answer, and returns where each now also is."""
        target = claim_folder(folder, [self.run])
        return list(sort_into(self._answers(X), target, link).values())

    def report(self, X: ImageLike, path: str | Path, y: Iterable[Any] | None = None) -> None:
        """Writes one HTML page of the answers and, given their labels `y`, of the mistakes."""
        page, answers = claim_report(path), self._answers(X)
        labels = [] if y is None else _labels(y, answers.photos)
        score = scored(self.classifier_, answers, labels) if labels else None
        write_report(page, answers, self.support_, self._suspects, score, labels)

    def save(self, path: str | Path) -> None:
        """One safetensors file, which `fsp predict --classifier` also reads."""
        check_is_fitted(self)
        save_classifier(self.classifier_, path)

    @classmethod
    def load(cls, path: str | Path, **parameters: Any) -> Self:
        """A saved classifier, with `parameters` such as `reject`."""
        model = cls(classifier=Path(path).expanduser().absolute(), **parameters)
        return model._holding(model._source().load(), None, None)

    def _source(self) -> Source:
        names = self.names if isinstance(self.names, str) else None
        return Source(
            None, None, self.run, self.backbone, self.classifier, self.head, names, self.settings, self.device
        )

    def _add(
        self, classifier: Classifier, X: ImageLike, y: Iterable[Any], earlier: Classifier | None = None
    ) -> Self:
        photos, known = Photos(X), {label: label for label in classifier.labels}
        labels = [known.get(label, label) for label in _labels(y, photos)]  # 1.0 is the class 1.
        given = () if isinstance(self.names, str) or self.names is None else self.names
        names = dict(given) if isinstance(given, Mapping) else dict.fromkeys(_listed(given), "")
        takes_names_alone = not labels or classifier.takes_names_alone
        distinct = list(dict.fromkeys([*labels, *(names if takes_names_alone else ())]))
        if len(set(map(str, distinct))) < len(distinct):
            raise UserError(
                f"Some labels differ only in their type, as 1 and '1' do: {some(map(repr, distinct))}."
            )
        classes = [ImageClass(str(label), names.get(label) or readable(str(label))) for label in distinct]
        support = classifier.add(
            photos, labels, keeping_names(earlier or classifier, classes, distinct), self.device
        )
        return self._holding(classifier, support, photos.scaled(classifier.sample_range))

    def _holding(self, classifier: Answerer, support: Result | None, examples: Photos | None) -> Self:
        self.classifier_, self.support_ = classifier, support
        # The report shows the suspects, and no other example is worth keeping in memory.
        suspects = {suspect["path"] for suspect in support["suspects"]} if support else set()
        self._suspects = examples and examples.only(
            [index for index in range(len(examples)) if examples.origin(index) in suspects]
        )
        is_one_type = len(set(map(type, classifier.labels))) == 1
        self.classes_ = np.unique(classifier.labels) if is_one_type else np.array(classifier.labels, object)
        return self

    def _answers(self, images: ImageLike) -> Answers:
        check_is_fitted(self)
        threshold = self.classifier_.threshold(self.keep_known) if self.reject else None
        return self.classifier_.answers(images, self.device, threshold).whole()


def _listed(values: Any) -> list[Any]:
    """With NumPy's and torch's scalars as Python's."""
    listed = [values] if isinstance(values, str | int) else values
    return [value.item() if hasattr(value, "item") else value for value in listed]


def _labels(y: Iterable[Any], photos: Photos) -> list[Any]:
    labels = _listed(y)
    if len(labels) != len(photos):
        raise UserError(f"There are {len(photos)} images and {len(labels)} labels.")
    if missing := [index for index, label in enumerate(labels) if label is None or label != label]:
        raise UserError(f"These images have no label: {some(map(photos.origin, missing))}.")
    return labels
