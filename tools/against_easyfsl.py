"""Accuracy and speed beside easyfsl 1.5, on the features and episodes that `fsp test --save` wrote.

Both sides get the same preprocessed features and settings. `make test` installs easyfsl.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from easyfsl.methods import PTMAP, TIM, SimpleShot
from easyfsl.utils import predict_embeddings
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision.datasets.folder import pil_loader
from torchvision.transforms import Compose

from fewshot_sp.heads import Support, transductive
from fewshot_sp.heads.prototype import Prototype

from plain_recipe import TRANSFORMS, PlainNetwork


class PreparedPTMAP(PTMAP):
    """easyfsl's own power transform zeroes negative features, and a transformer's are signed."""

    def compute_features(self, images: Tensor) -> Tensor:
        return images


def methods() -> dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Support, Tensor], Tensor], Any]]:
    def unit(features: Tensor) -> Tensor:
        return F.normalize(features, dim=-1)

    return {
        "prototype": (unit, lambda support, query: Prototype().fit(support)(query), SimpleShot()),
        "tim": (unit, transductive.tim, TIM(fine_tuning_lr=transductive.TIM["lr"])),
        "pt-map": (transductive.power_transform, transductive.pt_map, PreparedPTMAP()),
    }


def one_by_one(model: Any, support: Tensor, query: Tensor) -> Tensor:
    _, ways, shots, _ = support.shape
    logits = []
    for examples, queries in zip(support, query, strict=True):
        model.process_support_set(examples.flatten(0, 1), torch.arange(ways).repeat_interleave(shots))
        logits.append(model(queries))
    return torch.stack(logits)


@torch.no_grad()
def study(saved: Path, episodes: int) -> None:
    with np.load(saved) as file:
        indices, features = torch.from_numpy(file["indices"]), torch.from_numpy(file["features"])
        supports, queries, answers = (
            torch.from_numpy(file[key][:episodes]) for key in ("support", "query", "answers")
        )

    def measure(classify: Callable[..., Tensor], *inputs: Any) -> tuple[float, float]:
        start = time.perf_counter()
        right = classify(*inputs).argmax(dim=2) == answers
        return 100 * right.double().mean().item(), len(answers) / (time.perf_counter() - start)

    print("| Method | Ours | easyfsl | Our episodes/s | easyfsl's | Ratio |\n|---|---:|---:|---:|---:|---:|")
    for name, (prepare, ours, theirs) in methods().items():
        support, query = (
            prepare(features[torch.searchsorted(indices, drawn)]) for drawn in (supports, queries)
        )
        ours(Support.of_equal_classes(support[:2]), query[:2])  # Both warm up.
        one_by_one(theirs, support[:2], query[:2])
        (accuracy, rate), (their_accuracy, their_rate) = (
            measure(ours, Support.of_equal_classes(support), query),
            measure(one_by_one, theirs, support, query),
        )
        speeds = f"{rate:,.0f} | {their_rate:,.1f} | {rate / their_rate:.0f}×"
        print(f"| {name} | {accuracy:.2f} | {their_accuracy:.2f} | {speeds} |")


@torch.no_grad()
def seconds_from_images(saved: Path, device: str) -> float:
    """A whole test by easyfsl's quickest route, which embeds each image once. The weights are random."""
    start = time.perf_counter()
    with np.load(saved) as file:
        indices, supports, queries = (torch.from_numpy(file[key]) for key in ("indices", "support", "query"))
        paths = file["origins"][indices].tolist()
    images: Any = _Files(paths)
    embedded = predict_embeddings(DataLoader(images, 32), PlainNetwork(1).to(device).eval(), device)
    features = torch.stack(embedded["embedding"].to_list()).to(device)
    model, (_, ways, shots) = SimpleShot(), supports.shape
    labels = torch.arange(ways, device=device).repeat_interleave(shots)
    for support, query in zip(
        *(torch.searchsorted(indices, drawn.flatten(1)) for drawn in (supports, queries)), strict=True
    ):
        model.process_support_set(features[support], labels)
        model(features[query]).argmax(dim=1).cpu()
    return time.perf_counter() - start


class _Files(Dataset):
    def __init__(self, paths: list[str]) -> None:
        self.paths, self.transform = paths, Compose(TRANSFORMS["test"])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(pil_loader(self.paths[index])), 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("saved", type=Path)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--from-images", metavar="DEVICE", help="time easyfsl's whole test instead")
    options = parser.parse_args()
    if options.from_images:
        print(json.dumps({"call": seconds_from_images(options.saved, options.from_images)}))
    else:
        study(options.saved, options.episodes)
