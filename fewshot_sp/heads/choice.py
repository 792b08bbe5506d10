"""The head that a test's settings ask for."""

import pkgutil
from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from episodes.errors import UserError, first_line
from fewshot_sp.heads.aligned import AlignedHead
from fewshot_sp.heads.features import EpisodeFeatures, Head
from fewshot_sp.heads.linear import logistic, ridge
from fewshot_sp.heads.prototype import euclidean, prototype
from fewshot_sp.heads.transductive import power_transform, pt_map, tim

Classify = Callable[[Tensor, Tensor], Tensor]
Prepare = Callable[[EpisodeFeatures], tuple[Tensor, Tensor]]

CLASSIFIERS: dict[str, Classify] = {
    "prototype": prototype,
    "euclidean": euclidean,
    "logistic": logistic,
    "ridge": ridge,
    "simpleshot": euclidean,
}
FITTED = ("aligned", "simpleshot")  # These need the base classes' statistics.


def choose_head(
    name: str, transductive: str | None, names_only: bool, fitted: Callable[[], AlignedHead]
) -> Head:
    if names_only and (name != "aligned" or transductive):
        raise UserError(
            "--names only predicts centres from text, so it needs --head aligned and nothing else."
        )
    if transductive and name not in ("prototype", *FITTED):
        raise UserError(
            "--transductive refines prototypes. Use it with --head prototype, aligned or simpleshot."
        )
    if ":" in name:
        return _load(name)
    if name not in (*CLASSIFIERS, *FITTED):
        raise UserError(
            f'There is no head "{name}". Choose from aligned, {", ".join(CLASSIFIERS)} or package:Name.'
        )
    if names_only:
        return _names_only(fitted())
    if name == "aligned" and not transductive:
        return fitted()
    prepare = _preparation(name, fitted)
    classify = _TRANSDUCTIVE[transductive] if transductive else CLASSIFIERS[name]
    return lambda features: classify(*prepare(features))


def _preparation(name: str, fitted: Callable[[], AlignedHead]) -> Prepare:
    if name not in FITTED:
        return lambda features: (features.support, features.query)
    head = fitted()

    def centred(features: Tensor) -> Tensor:
        return F.normalize(F.normalize(features, dim=-1) - head.mean, dim=-1)

    def blended(features: EpisodeFeatures) -> tuple[Tensor, Tensor]:
        return head.prototypes(features)[:, :, None].expand(-1, -1, features.shots, -1), head.space(
            features.query
        )

    return (
        blended
        if name == "aligned"
        else lambda features: (centred(features.support), centred(features.query))
    )


_TRANSDUCTIVE: dict[str, Classify] = {
    "tim": lambda support, query: tim(F.normalize(support, dim=-1), F.normalize(query, dim=-1)),
    "pt-map": lambda support, query: pt_map(power_transform(support), power_transform(query)),
}


def _names_only(head: AlignedHead) -> Head:
    def classify(features: EpisodeFeatures) -> Tensor:
        assert features.text is not None
        return prototype(head.from_text(features.text)[:, :, None], head.space(features.query))

    return classify


def _load(name: str) -> Head:
    """A function of `EpisodeFeatures`, or a class whose instances are."""
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot load the head {name}: {first_line(error)}. Is it on PYTHONPATH?") from None
    head = found() if isinstance(found, type) else found

    def checked(features: EpisodeFeatures) -> Tensor:
        logits, expected = head(features), (*features.query.shape[:2], features.support.shape[1])
        if not isinstance(logits, Tensor) or logits.shape != expected:
            raise UserError(f"{name} must return a tensor of shape (episodes, queries, ways) = {expected}.")
        return logits

    return checked
