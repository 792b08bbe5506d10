"""The speed baseline: timm's Visformer-T in fp32, per-image PIL transforms, each episode embedded afresh.

Prints the mean seconds an episode, after one to warm up. `benchmark.py` runs it in a process of its own.
"""

import argparse
import itertools
import random
import statistics
import time
from collections.abc import Iterator
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from episodes.settings import Preprocessing
from fewshot_sp.config import PromptSettings
from fewshot_sp.models.prompt import SemanticPrompt

WAYS, QUERIES, TEXT_WIDTH, FEATURES = 5, 15, 512, 384
PIXELS = Preprocessing(size=224)
TRANSFORMS = {
    "test": [transforms.Resize(246), transforms.CenterCrop(224)],
    "metatrain": [
        transforms.RandomResizedCrop(224),
        transforms.ColorJitter(0.4, 0.4, 0.4),
        transforms.RandomHorizontalFlip(),
    ],
}


class PlainNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net: Any = timm.create_model("visformer_tiny", num_classes=0)
        self.prompt = SemanticPrompt(PromptSettings(), TEXT_WIDTH, FEATURES)

    def forward(self, images: Tensor, text: Tensor | None = None) -> Tensor:
        if text is None:
            return self.net(images)

        def add_prompt(block: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            return self.prompt(inputs[0].flatten(2).mT, text).mT.unsqueeze(3).contiguous()

        with self.net.stage3[2].register_forward_pre_hook(add_prompt):
            return self.net(images)


def one_shot_episodes(targets: list[int], count: int) -> Iterator[list[int]]:
    classes = [list(indices) for _, indices in itertools.groupby(range(len(targets)), targets.__getitem__)]
    for _ in range(count):
        yield [
            index for chosen in random.sample(classes, WAYS) for index in random.sample(chosen, 1 + QUERIES)
        ]


def seconds_per_episode(task: str, data: str, episodes: int, device: str, workers: int) -> float:
    steps = [*TRANSFORMS[task], transforms.ToTensor(), transforms.Normalize(PIXELS.mean, PIXELS.std)]
    images = datasets.ImageFolder(data, transforms.Compose(steps))
    batches = list(one_shot_episodes(images.targets, 1 + episodes))
    training = task == "metatrain"
    network = PlainNetwork().to(device).train(training)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-6)
    text = torch.randn(WAYS, TEXT_WIDTH, device=device)
    answers = torch.arange(WAYS, device=device).repeat_interleave(QUERIES)

    ends = []
    with torch.set_grad_enabled(training):
        for batch, _ in DataLoader(images, batch_sampler=batches, num_workers=workers):
            batch = batch.to(device).unflatten(0, (WAYS, -1))
            support, query = network(batch[:, 0], text), network(batch[:, 1:].flatten(0, 1))
            loss = F.cross_entropy(F.normalize(query) @ F.normalize(support).T / 0.2, answers)
            if training:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            loss.item()
            ends.append(time.perf_counter())
    return statistics.mean(end - start for start, end in itertools.pairwise(ends))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TRANSFORMS)
    parser.add_argument("data", help="class folders")
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=0)
    print(seconds_per_episode(**vars(parser.parse_args())))
