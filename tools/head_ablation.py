"""What each part of the aligned head adds, for a run. Each row is fitted on validation classes."""

import argparse
from pathlib import Path

from episodes.dataset import open_dataset
from episodes.sampler import sample_episodes
from episodes.settings import Split
from fewshot_sp.features import Embedder, FeatureCache
from fewshot_sp.heads import Head, prototype
from fewshot_sp.heads.aligned import PARTS
from fewshot_sp.heads.scoring import FeatureTable, accuracies, interval
from fewshot_sp.methods.alignment import align_on
from fewshot_sp.methods.learner import Learner
from fewshot_sp.runs import find_stage
from fewshot_sp.runtime import Runtime


def study(run: Path, split: Split) -> None:
    runtime, learner = Runtime.choose(), Learner.load(find_stage(run, latest=True))
    learner.to(runtime.device)
    dataset, test = open_dataset(learner.config.data), learner.config.test
    images = dataset.splits[split]
    embed, text = (
        FeatureCache(Embedder(learner.network, images, runtime)),
        learner.class_vectors(images.classes),
    )
    drawn = [
        sample_episodes(images, test.ways, shots, test.queries, test.episodes, test.seed) for shots in (1, 5)
    ]
    tables = [FeatureTable.of(embed, episodes, text) for episodes in drawn]

    def row(name: str, head: Head) -> None:
        scores = (
            accuracies(table.logits(each, head), each) for table, each in zip(tables, drawn, strict=True)
        )
        print(
            f"| {name} |",
            " | ".join("{:.2f} ± {:.2f}".format(*interval(each)) for each in scores),
            "|",
            flush=True,
        )

    print("| Prototype | 1-shot | 5-shot |\n|---|---:|---:|")
    row("Plain mean", lambda features: prototype(features.plain_support, features.query))
    row("Prompted mean", lambda features: prototype(features.support, features.query))
    for count, part in enumerate(PARTS, 1):
        head = align_on(learner, dataset, runtime, PARTS[:count]).to(runtime.device)
        row(f"+ {part}" if count > 1 else "Plain mean, centred and whitened", head)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    study(**vars(parser.parse_args()))
