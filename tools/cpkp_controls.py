"""CPKP beside plain names and its two controls, over seeds, from one pre-trained run. Repeat it to resume."""

import argparse
import statistics
from pathlib import Path
from typing import Any

import torch

from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.evaluation import evaluate
from fewshot_sp.features import shared_trunks
from fewshot_sp.heads.scoring import interval
from fewshot_sp.training import metatrain

CONDITIONS: dict[str, dict[str, Any]] = {
    "default": {"text.model": None},  # The recipe's own text. The others share CPKP's text model.
    "names": {"text.encoder": "sbert"},
    "cpkp": {"text.encoder": "cpkp"},
    "no-graph": {"text.encoder": "cpkp", "knowledge.strength": 0, "knowledge.pruning": "none"},
    "shuffled-entities": {"text.encoder": "cpkp", "knowledge.shuffle_entities": True},
}


@shared_trunks()
def study(init: Path, out: Path, config: str, seeds: int, split: str, head: str, rows: list[str]) -> None:
    shared = {"text.model": resolve_config(config).knowledge.text_model}

    def episode_accuracies(name: str, seed: int) -> list[float]:
        run = out / f"{name}-{seed}"
        metatrain(run, init=init, config=config, settings=shared | CONDITIONS[name] | {"seed": seed})
        result = evaluate(run, settings={"test.split": split, "test.head": head}, per_episode=True)
        return result["episode_accuracies"]

    print("| Text | Accuracy | By seed | Against the first, paired |\n|---|---:|---|---:|")
    scores = {}
    for name in rows:
        scores[name] = torch.tensor([episode_accuracies(name, seed) for seed in range(seeds)])
        means = scores[name].mean(dim=1).tolist()
        gain, ci95 = interval((scores[name] - scores[rows[0]]).mean(dim=0))
        by_seed = ", ".join(f"{mean:.2f}" for mean in means)
        print(f"| {name} | {statistics.mean(means):.2f} | {by_seed} | {gain:+.2f} ± {ci95:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("init", type=Path, help="a pre-trained run")
    parser.add_argument("--out", type=Path, default=Path("runs/cpkp-controls"))
    parser.add_argument("--config", default="cifar-fs-cpu")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--head", default="aligned")
    parser.add_argument("--rows", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    study(**vars(parser.parse_args()))
