"""How right a classifier's answers are, on photos whose labels are known."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from episodes.errors import UserError, some
from fewshot_sp.prediction.answers import Answerer, Answers, Result

log = logging.getLogger(__name__)


def confusion(truths: Sequence[Any], answers: Sequence[Any]) -> dict[Any, dict[Any, int]]:
    """How often each true label got each answer. Pairs that never occur are left out."""
    table: dict[Any, dict[Any, int]] = {truth: {} for truth in truths}
    for (truth, answer), count in Counter(zip(truths, answers, strict=True)).items():
        table[truth][answer] = count
    return table


def scored(classifier: Answerer, answers: Answers, labels: Sequence[Any]) -> Result:
    """Accuracies are in percent. For a label that the classifier lacks, only "none of these" is right."""
    ways = classifier.ways_of(labels)
    unknown = list(dict.fromkeys(label for label, way in zip(labels, ways, strict=True) if way < 0))
    if unknown and answers.threshold is None:
        if max(ways) < 0:
            raise UserError(
                f"The classifier has none of the labels {some(unknown)}. It has {some(classifier.labels)}."
            )
        log.warning(
            "The classifier lacks these labels, so their photos count as mistakes: %s.", some(unknown)
        )
    right = Counter(
        label for label, way, choice in zip(labels, ways, answers.choices, strict=True) if way == choice
    )
    totals, names = Counter(labels), [*classifier.labels, None]
    table = confusion(labels, [names[choice] for choice in answers.choices])
    rejected = {label: row.pop(None, 0) for label, row in table.items()}
    return {
        "accuracy": 100 * right.total() / len(labels),
        "per_class": {label: 100 * right[label] / total for label, total in totals.items()},
        "confusion": table,
        "rejected": rejected,
        "mean_probability": answers.probabilities.amax(dim=1).mean().item(),
        "images": len(labels),
        "unknown_labels": unknown,
    }
