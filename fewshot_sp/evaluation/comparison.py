"""`fsp compare`: several models on identical episodes, each against the first of its kind."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from episodes.errors import UserError
from episodes.files import read_json
from fewshot_sp.config.files import flatten
from fewshot_sp.config.schema import span_settings
from fewshot_sp.evaluation.comparison_table import CAVEATS, comparison_table
from fewshot_sp.evaluation.testing import evaluate
from fewshot_sp.features import shared_trunks
from fewshot_sp.heads.scoring import interval

Result = dict[str, Any]
Column = tuple[int | None, int | None]  # Shots, and the most shots where they vary.
Row = dict[Column, list[Result]]  # One result for each seed.

_SHAPE = ("ways", "max_ways", "shots", "max_shots", "queries", "episodes", "seed", "split", "imbalance")
_FACTS = ("method", "backbone", "text_encoder", "names", "transductive", "outside_data", *CAVEATS)
_FIGURES = ("accuracy", "ci95", "seed_std", "difference", "difference_ci95")


def compare(
    runs: Sequence[str | Path] = (),
    *,
    shots: Sequence[int | str] = (),
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    format: str = "table",
) -> Result:
    """The `rows` and their `table`. Runs that differ only in their seeds make one row.

    Args:
        runs: Each is a run, one of its stages, or a saved result. The first sets the episodes.
        shots: A column for each, such as 5 or "1-10". By default there is one, with the first run's.
        settings: Dotted keys and their values, as --set takes them.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        format: `table`, `markdown`, `latex` or `csv`.
    """
    if not runs:
        raise UserError("Name the runs to compare.")
    spans = [span_settings("test", "shots", span) for span in dict.fromkeys(map(str, shots))]
    results = _results(runs, flatten(settings or {}), spans, device)
    columns: list[Column] = [(span["test.shots"], span["test.max_shots"]) for span in spans]
    columns = columns or [_column(results[0])]
    rows = _rows(results, columns)
    # A backbone that saw outside data is never set against one that did not.
    kinds = [[row for row in rows if _first(row).get("outside_data") is kind] for kind in (False, True, None)]
    described = [_described(row, kind) for kind in kinds for row in kind]
    return {
        **{key: results[0].get(key) for key in ("dataset", *_SHAPE)},
        "rows": described,
        "table": comparison_table(described, format),
    }


@shared_trunks()
def _results(runs: Sequence[str | Path], given: Result, spans: list[Result], device: str) -> list[Result]:
    results: list[Result] = []
    for run in runs:
        if Path(run).is_file():
            results.append(_saved(Path(run)) | {"run": str(run)})
            continue
        for span in spans or [{}]:
            shape = {f"test.{key}": results[0][key] for key in _SHAPE if key in results[0]} if results else {}
            result = evaluate(run, settings=shape | given | span, device=device, per_episode=True)
            results.append(result | {"run": str(run)})
    return results


def _saved(path: Path) -> Result:
    result = read_json(path)
    if missing := {"data_fingerprint", "episodes_fingerprint", "episode_accuracies"} - result.keys():
        raise UserError(f"{path} is no test result: it lacks {', '.join(sorted(missing))}.")
    return result


def _column(result: Result) -> Column:
    return result.get("shots"), result.get("max_shots")


def _rows(results: list[Result], columns: list[Column]) -> list[Row]:
    rows: list[Row] = []
    references: dict[Column, Result] = {}
    for result in results:
        column = _column(result) if len(columns) > 1 else columns[0]
        if column not in columns or ("shots" in result and not references and _column(result) != column):
            raise UserError(f"{result['run']} does not record any of these --shots.")
        _require_same_episodes(result, references.setdefault(column, result))
        row = next((row for row in rows if _belongs(result, row, column)), None)
        if row is None:
            row = {key: list[Result]() for key in columns}
            rows.append(row)
        row[column].append(result)
    return rows


def _require_same_episodes(result: Result, reference: Result) -> None:
    if any(result[key] != reference[key] for key in ("data_fingerprint", "episodes_fingerprint")):
        raise UserError(
            f"{result['run']} and {reference['run']} are not scored on the same episodes: their images, "
            "unseen classes or episode settings differ. Name one --dataset or --data whose classes are new "
            "to all."
        )
    ours, theirs = len(result["episode_accuracies"]), len(reference["episode_accuracies"])
    if ours != theirs:
        raise UserError(f"{result['run']} has {ours} accuracies, and {reference['run']} {theirs}.")


def _belongs(result: Result, row: Row, column: Column) -> bool:
    """Whether it is another seed of the row, or fills another of its columns."""

    def same(other: Result, *keys: str) -> bool:
        return all(result.get(key) == other.get(key) for key in keys)

    return same(_first(row), "recipe" if result.get("recipe") else "run", "class_names", *_FACTS) and all(
        same(other, "head", "views", "training_shots") and not same(other, "training_seeds")
        for other in row[column]
    )


def _first(row: Row) -> Result:
    return next(cell[0] for cell in row.values() if cell)


def _described(row: Row, kind: list[Row]) -> Result:
    cells = [
        {"shots": column[0], "max_shots": column[1]}
        | _cell(cell, next((other[column] for other in kind if other[column]), cell))
        for column, cell in row.items()
    ]
    return {
        **{key: _first(row).get(key) for key in ("run", *_FACTS)},
        **{key: cells[0][key] for key in ("head", *_FIGURES)},
        "runs": list(dict.fromkeys(result["run"] for cell in row.values() for result in cell)),
        "columns": cells,
    }


def _cell(results: list[Result], reference: list[Result]) -> Result:
    """Intervals are over episodes, of each episode's mean over the seeds."""
    cell: Result = dict.fromkeys(("head", "training_shots", *_FIGURES)) | {"seed_accuracies": []}
    if not results:
        return cell
    scores = _scores(results)
    cell |= {key: results[0].get(key) for key in ("head", "training_shots")}
    cell["seed_accuracies"] = scores.mean(dim=1).tolist()
    cell["accuracy"], cell["ci95"] = interval(scores.mean(dim=0))
    if len(results) > 1:
        cell["seed_std"] = scores.mean(dim=1).std().item()
    if results is not reference:
        differences = scores.mean(dim=0) - _scores(reference).mean(dim=0)
        cell["difference"], cell["difference_ci95"] = interval(differences)
    return cell


def _scores(results: list[Result]) -> Tensor:
    """(seeds, episodes)"""
    return torch.tensor([result["episode_accuracies"] for result in results], dtype=torch.float64)
