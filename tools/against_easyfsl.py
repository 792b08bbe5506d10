"""Accuracy and speed beside easyfsl 1.5, on the features and episodes that `fsp test --save` wrote.

Both sides get the same preprocessed features and settings. Needs `pip install easyfsl==1.5.0`.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from easyfsl.methods import PTMAP, TIM, SimpleShot
from torch import Tensor

from fewshot_sp.heads import prototype, transductive


class PreparedPTMAP(PTMAP):
    """easyfsl's own power transform zeroes negative features, and a transformer's are signed."""

    def compute_features(self, images: Tensor) -> Tensor:
        return images


def methods() -> dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor], Any]]:
    def unit(features: Tensor) -> Tensor:
        return F.normalize(features, dim=-1)

    return {
        "prototype": (unit, prototype, SimpleShot()),
        "tim": (unit, transductive.tim, TIM(fine_tuning_lr=transductive.TIM["lr"])),
        "pt-map": (transductive.power_transform, transductive.pt_map, PreparedPTMAP()),
    }


def one_by_one(model: Any, support: Tensor, query: Tensor) -> Tensor:
    _, ways, shots, _ = support.shape
    logits = []
    for shown, asked in zip(support, query, strict=True):
        model.process_support_set(shown.flatten(0, 1), torch.arange(ways).repeat_interleave(shots))
        logits.append(model(asked))
    return torch.stack(logits)


@torch.no_grad()
def study(saved: Path, episodes: int) -> None:
    with np.load(saved) as file:
        indices, features = torch.from_numpy(file["indices"]), torch.from_numpy(file["features"])
        shown, asked, answers = (
            torch.from_numpy(file[key][:episodes]) for key in ("support", "query", "answers")
        )

    def measure(classify: Callable[..., Tensor], *inputs: Any) -> tuple[float, float]:
        start = time.perf_counter()
        right = classify(*inputs).argmax(dim=2) == answers
        return 100 * right.double().mean().item(), len(answers) / (time.perf_counter() - start)

    print("| Method | Ours | easyfsl | Our episodes/s | easyfsl's | Ratio |\n|---|---:|---:|---:|---:|---:|")
    for name, (prepare, ours, theirs) in methods().items():
        support, query = (prepare(features[torch.searchsorted(indices, each)]) for each in (shown, asked))
        ours(support[:2], query[:2]), one_by_one(theirs, support[:2], query[:2])  # Warming up.
        (accuracy, rate), (their_accuracy, their_rate) = (
            measure(ours, support, query),
            measure(one_by_one, theirs, support, query),
        )
        speeds = f"{rate:,.0f} | {their_rate:,.1f} | {rate / their_rate:.0f}×"
        print(f"| {name} | {accuracy:.2f} | {their_accuracy:.2f} | {speeds} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("saved", type=Path)
    parser.add_argument("--episodes", type=int, default=200)
    study(**vars(parser.parse_args()))
