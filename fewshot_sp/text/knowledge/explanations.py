"""What a knowledge prompt has learnt, as plain data."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from episodes.names import ImageClass
from fewshot_sp.text.knowledge.encoder import correlation, off_diagonal
from fewshot_sp.text.knowledge.facts import Facts
from fewshot_sp.text.knowledge.pruning import Pruning

_FEATURES_SHOWN = 48


def explain(
    relations: list[str],
    facts: Mapping[ImageClass, Facts],
    pruning: Pruning,
    features: Tensor | None,
    nearest_words: list[list[str]],
) -> dict[str, Any]:
    kept = dict(zip(relations, pruning.kept.tolist(), strict=True))
    return {
        "relations": {
            name: {"kept": kept[name], **_scores(pruning, number)} for number, name in enumerate(relations)
        },
        "classes": {
            entry.id: {"name": entry.name, **_subgraph(known, kept)} for entry, known in facts.items()
        },
        "nearest_words": nearest_words,
        "correlation": None if features is None else _correlation(features, pruning.settings.feature_loss),
    }


def _scores(pruning: Pruning, relation: int) -> dict[str, list[float]]:
    gains = pruning.gains[:, relation].tolist()
    measured = [epoch for epoch, gain in enumerate(gains) if math.isfinite(gain)]
    return {
        "epochs": [epoch + 1 for epoch in measured],
        "gains": [gains[epoch] for epoch in measured],
        "scores": [pruning.scores(epoch)[relation].item() for epoch in measured],
    }


def _subgraph(facts: Facts, kept: Mapping[str, bool]) -> dict[str, Any]:
    match = facts.match
    return {
        "entity": match.entity._asdict() if match.entity else None,
        "method": match.method,
        "score": match.score,
        "poor": match.poor,
        "edges": [
            {"relation": edge.relation, "neighbour": edge.neighbour.name, "pruned": not kept[edge.relation]}
            for edge in facts.edges
        ],
    }


def _correlation(features: Tensor, feature_loss: float) -> dict[str, Any]:
    matrix = correlation(features, features)
    corner = matrix[:_FEATURES_SHOWN, :_FEATURES_SHOWN].tolist()
    return {
        "feature_loss": feature_loss,
        "mean_absolute": off_diagonal(matrix).abs().mean().item(),
        "first_features": [[round(value, 2) for value in row] for row in corner],
    }
