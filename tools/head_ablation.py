"""What each part of the aligned head adds, for a run. Each row is fitted on validation classes."""

import argparse
from dataclasses import replace
from pathlib import Path

from episodes.sampler import sample_episodes
from episodes.settings import Split
from fewshot_sp.evaluation.trial import Trial
from fewshot_sp.heads import Head
from fewshot_sp.heads.aligned import Aligned
from fewshot_sp.heads.base_statistics import PARTS
from fewshot_sp.heads.prototype import Prototype
from fewshot_sp.heads.scoring import FeatureTable, interval
from fewshot_sp.methods.alignment import align_on


def study(run: Path, split: Split) -> None:
    trial = Trial.prepare(run, {"test.split": split, "test.head": "aligned"})
    learner, test, config = trial.learner, trial.test, trial.weights.config(None, {})
    drawn = [
        sample_episodes(trial.images, test.ways, shots, test.queries, test.episodes, test.seed)
        for shots in (1, 5)
    ]
    tables = [trial.features(episodes.support, episodes.query) for episodes in drawn]

    def row(name: str, head: Head, tables: list[FeatureTable]) -> None:
        scores = (table.accuracies(episodes, head) for table, episodes in zip(tables, drawn, strict=True))
        cells = " | ".join("{:.2f} ± {:.2f}".format(*interval(accuracies)) for accuracies in scores)
        print(f"| {name} | {cells} |", flush=True)

    print("| Prototype | 1-shot | 5-shot |\n|---|---:|---:|")
    row("Plain mean", Prototype(), [replace(table, prompted=table.plain) for table in tables])
    row("Prompted mean", Prototype(), tables)
    for count, part in enumerate(PARTS, 1):
        align_on(learner, trial.dataset, config, trial.runtime, PARTS[:count])
        fitted = [replace(table, space=learner.space(trial.needs)) for table in tables]
        row(f"+ {part}" if count > 1 else "Plain mean, centred and whitened", Aligned(), fitted)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    study(**vars(parser.parse_args()))
