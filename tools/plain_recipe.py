"""The speed baseline: timm's Visformer-T in fp32, per-image PIL transforms, each episode embedded afresh.

Prints the mean seconds a step or an episode, after warming up. `benchmark.py` runs it.
"""

import argparse
import itertools
import json
import random
import time
from collections.abc import Iterator
from typing import Any

import timm
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from episodes.settings import Preprocessing
from fewshot_sp.config.training import PromptSettings
from fewshot_sp.models.prompt import SemanticPrompt

BATCH, TEXT_WIDTH, FEATURES = 128, 512, 384
PIXELS = Preprocessing(size=224)
_CROP, _FLIP = transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()
_TENSOR = [transforms.ToTensor(), transforms.Normalize(PIXELS.mean, PIXELS.std)]
TRANSFORMS = {
    # Two draws, each applied half the time, cost as much as one.
    "pretrain": [
        _CROP,
        transforms.RandAugment(1),
        *_TENSOR,
        transforms.RandomErasing(1, (0.25, 0.25), (1, 1)),
    ],
    "metatrain": [_CROP, transforms.ColorJitter(0.4, 0.4, 0.4), _FLIP, *_TENSOR],
    "test": [transforms.Resize(246), transforms.CenterCrop(224), *_TENSOR],
    "view": [_CROP, _FLIP, *_TENSOR],
}

Item = tuple[int, str]  # An image's index, and its transform.


class Images(datasets.ImageFolder):
    def __getitem__(self, item: Any) -> tuple[Tensor, int]:
        image, label = super().__getitem__(item[0])
        return transforms.Compose(TRANSFORMS[item[1]])(image), label


class PlainNetwork(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.net: Any = timm.create_model("visformer_tiny", num_classes=0)
        self.prompt = SemanticPrompt(PromptSettings(), TEXT_WIDTH, FEATURES)
        self.classifier = nn.Linear(FEATURES, classes)

    def forward(self, images: Tensor, text: Tensor | None = None) -> Tensor:
        if text is None:
            return self.net(images)

        def add_prompt(block: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            return self.prompt(inputs[0].flatten(2).mT, text).mT.unsqueeze(3).contiguous()

        with self.net.stage3[2].register_forward_pre_hook(add_prompt):
            return self.net(images)


def batches(targets: list[int], options: argparse.Namespace) -> Iterator[list[Item]]:
    """An episode goes class by class: each view of each support image, and then the queries."""
    classes = [list(indices) for _, indices in itertools.groupby(range(len(targets)), targets.__getitem__)]
    views = [options.task] + ["view"] * (options.views - 1)

    def one_class(indices: list[int]) -> list[Item]:
        drawn = random.sample(indices, options.shots + options.queries)
        return [
            *itertools.product(drawn[: options.shots], views),
            *itertools.product(drawn[options.shots :], views[:1]),
        ]

    for _ in range(options.warm_up + options.steps):
        if options.task == "pretrain":
            yield [(index, "pretrain") for index in random.choices(range(len(targets)), k=BATCH // 2)] * 2
        else:
            yield [item for indices in random.sample(classes, options.ways) for item in one_class(indices)]


def episode_loss(network: PlainNetwork, batch: Tensor, options: argparse.Namespace) -> Tensor:
    ways, examples = options.ways, options.shots * options.views
    support, query = (
        part.flatten(0, 1) for part in batch.unflatten(0, (ways, -1)).tensor_split([examples], dim=1)
    )
    support, query = network(support, batch.new_ones(len(support), TEXT_WIDTH)), F.normalize(network(query))
    if options.task == "test" and options.shots > 1:
        labels = torch.arange(ways).repeat_interleave(examples)
        logits = torch.from_numpy(
            LogisticRegression(max_iter=1000)
            .fit(F.normalize(support).cpu(), labels)
            .decision_function(query.cpu())
        )
    else:
        logits = query @ F.normalize(support.unflatten(0, (ways, -1)).mean(dim=1)).T / 0.2
    return F.cross_entropy(
        logits, torch.arange(ways, device=logits.device).repeat_interleave(options.queries)
    )


def seconds_a_step(options: argparse.Namespace) -> float:
    images, training = Images(options.data), options.task != "test"
    network = PlainNetwork(len(images.classes)).to(options.device).train(training)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-6)
    sampler: Any = list(batches(images.targets, options))
    ends = []
    with torch.set_grad_enabled(training):
        for batch, labels in DataLoader(
            images, batch_sampler=sampler, num_workers=options.workers, pin_memory=options.device != "cpu"
        ):
            batch = batch.to(options.device)
            if options.task == "pretrain":
                loss = F.cross_entropy(network.classifier(network(batch)), labels.to(options.device))
            else:
                loss = episode_loss(network, batch, options)
            if training:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            loss.item()
            ends.append(time.perf_counter())
    return (ends[-1] - ends[options.warm_up - 1]) / options.steps


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["pretrain", "metatrain", "test"])
    parser.add_argument("data", help="class folders")
    parser.add_argument("--device", default="cpu")
    numbers = {"ways": 5, "shots": 1, "queries": 15, "views": 1, "steps": 3, "warm-up": 1, "workers": 0}
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    print(json.dumps({"step": seconds_a_step(parser.parse_args())}))
