"""`fsp compare`: several models on identical episodes, each against the first of its kind."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from episodes.errors import UserError
from episodes.files import read_json
from fewshot_sp.config.files import flatten
from fewshot_sp.evaluation.testing import evaluate
from fewshot_sp.heads.scoring import interval
from fewshot_sp.runs.tables import FORMATS, Table

Result = dict[str, Any]

_SHAPE = ("ways", "shots", "queries", "episodes", "seed", "split", "imbalance")
_KINDS = {False: "no", True: "yes", None: "unknown"}


def compare(
    runs: Sequence[str | Path],
    *,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    format: str = "table",
) -> Result:
    """Each of `runs` is a run, one of its stages, or a saved result. The first sets the episodes."""
    given, results = flatten(settings or {}), list[Result]()
    for run in runs:
        if Path(run).is_file():
            result = _saved(Path(run))
        else:
            shape = {f"test.{key}": results[0][key] for key in _SHAPE if key in results[0]} if results else {}
            result = evaluate(run, settings=shape | given, device=device, per_episode=True)
        results.append(result | {"run": str(run)})
        if any(result[key] != results[0][key] for key in ("data_fingerprint", "episodes_fingerprint")):
            raise UserError(
                f"{run} and {runs[0]} are not scored on the same episodes: their images, unseen classes or "
                "episode settings differ. Name one --dataset or --data whose classes are new to all."
            )
    # A backbone that saw outside data is never set against one that did not.
    kinds = [[each for each in results if each.get("outside_data") is kind] for kind in _KINDS]
    rows = [_row(each, kind[0]) for kind in kinds for each in kind]
    return {
        **{key: results[0].get(key) for key in ("dataset", *_SHAPE)},
        "rows": rows,
        "table": FORMATS[format](_table(rows)),
    }


def _saved(path: Path) -> Result:
    result = read_json(path)
    if missing := {"data_fingerprint", "episodes_fingerprint", "episode_accuracies"} - result.keys():
        raise UserError(f"{path} is no test result: it lacks {', '.join(sorted(missing))}.")
    return result


def _row(result: Result, reference: Result) -> Result:
    ours, theirs = (
        torch.tensor(each["episode_accuracies"], dtype=torch.float64) for each in (result, reference)
    )
    if ours.shape != theirs.shape:
        raise UserError(f"{result['run']} has {len(ours)} accuracies, and {reference['run']} {len(theirs)}.")
    paired = interval(ours - theirs) if result is not reference else (None, None)
    return {
        **{key: result.get(key) for key in ("run", "head", "names", "transductive", "outside_data")},
        **dict(
            zip(
                ("accuracy", "ci95", "difference", "difference_ci95"), (*interval(ours), *paired), strict=True
            )
        ),
    }


def _table(rows: list[Result]) -> Table:
    def method(row: Result) -> str:
        parts = [
            row["head"],
            row["names"] and f"names {row['names']}",
            row["transductive"] and f"transductive {row['transductive']}",
        ]
        return ", ".join(filter(None, parts))

    header = ["run", "method", "outside data", "accuracy", "±", "paired difference", "±"]
    figures = ("accuracy", "ci95", "difference", "difference_ci95")
    body = [
        [
            row["run"],
            method(row),
            _KINDS[row["outside_data"]],
            *(row[key] and round(row[key], 2) for key in figures),
        ]
        for row in rows
    ]
    return [header, *body]
