"""Each method beside easyfsl 1.5 or learn2learn 0.2: the same Conv-4 and 5-way 1-shot episodes.

Both sides start from prepared tensors, and time is this process's CPU time. Ours makes the calls that
the product's training step and test make. `make test` installs both libraries.
"""

import argparse
import copy
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from easyfsl import methods as easyfsl
from easyfsl.modules import MultiHeadAttention
from learn2learn.algorithms import MAML
from torch import Tensor, nn

from episodes.sampler import Episodes
from fewshot_sp.config.registries import METHODS
from fewshot_sp.config.training import MetatrainSettings, ModelSettings
from fewshot_sp.heads import Space, Support
from fewshot_sp.heads.scoring import FeatureTable
from fewshot_sp.methods import Method, Setup
from fewshot_sp.models import Network
from fewshot_sp.runtime import Runtime
from fewshot_sp.training.optimizers import adamw

WAYS, QUERIES, CLASSES, PER_CLASS, SIZE, STEP_EPISODES = 5, 15, 20, 40, 32, 2
LABELS, ANSWERS = torch.arange(WAYS), torch.arange(WAYS).repeat_interleave(QUERIES)
OPTIONS: dict[str, dict[str, Any]] = {
    "protonet": {},
    "matching-net": {"context_steps": WAYS},  # easyfsl takes a step for each example.
    "relation-net": {},
    "feat": {"balance": 0},  # easyfsl has no contrastive loss.
    "baseline++": {"steps": 100},
    "anil": {"steps": 5, "lr": 0.01, "learn_classifier": True},
    "maml": {"steps": 5, "lr": 0.01, "learn_classifier": True},
}
Logits = Callable[[Tensor, Tensor], Tensor]  # One episode's support and queries → logits


def rival(name: str, method: Any, body: nn.Module) -> tuple[nn.Module, Logits]:
    """The other library's module, holding `body`, and how it classifies an episode."""
    width = method.setup.network.width
    if name in ("anil", "maml"):
        outer, inner = (body, nn.Identity()) if name == "anil" else (nn.Identity(), body)
        maml = MAML(nn.Sequential(inner, nn.Linear(width, WAYS)), method.options.lr)

        def adapted(support: Tensor, query: Tensor) -> Tensor:
            features = outer(support)
            with torch.enable_grad():
                learner = maml.clone(first_order=not maml.training)
                for _ in range(method.options.steps):
                    learner.adapt(F.cross_entropy(learner(features), LABELS))
            return learner(outer(query))

        return nn.ModuleList([outer, maml]), adapted
    model = {
        "protonet": lambda: easyfsl.PrototypicalNetworks(body),
        "matching-net": lambda: easyfsl.MatchingNetworks(body, feature_dimension=width),
        "relation-net": lambda: easyfsl.RelationNetworks(
            body, feature_dimension=64, relation_module=copy.deepcopy(method.relation)
        ),
        "feat": lambda: easyfsl.FEAT(body, attention_module=MultiHeadAttention(1, width, width, width)),
        "baseline++": lambda: easyfsl.Finetune(body, fine_tuning_steps=100, fine_tuning_lr=1e-3),
    }[name]()

    def classified(support: Tensor, query: Tensor) -> Tensor:
        model.process_support_set(support, LABELS)
        return model(query)

    return model, classified


def draw(count: int) -> Episodes:
    classes = torch.rand(count, CLASSES).argsort()[:, :WAYS]
    images = classes[..., None] * PER_CLASS + torch.rand(count, WAYS, PER_CLASS).argsort()[..., : 1 + QUERIES]
    return Episodes(classes, images[..., :1], images[..., 1:].flatten(1), ANSWERS.expand(count, -1))


class Race:
    def __init__(self, name: str, runtime: Runtime, episodes: int) -> None:
        self.name, self.runtime, self.space = name, runtime, Space(precision=runtime.precision)
        self.network = Network(ModelSettings(backbone="conv-4", image_size=SIZE))
        setup = Setup(self.network, MetatrainSettings(options=OPTIONS[name], ways=WAYS), None, CLASSES)
        self.method = METHODS.subclass(name, Method)(setup)
        self.readout = self.method.needs.readout
        layers = copy.deepcopy(self.network.backbone.layers).to(memory_format=torch.contiguous_format)
        self.body = layers if name == "relation-net" else nn.Sequential(layers, nn.Flatten())
        self.theirs, self.their_logits = rival(name, self.method, self.body)
        # Easyfsl's quickest test embeds each image once, as ours does. So can ANIL's, but not MAML's.
        self.their_head, self.their_cached_logits = rival(name, self.method, nn.Identity())
        self.images = torch.randn(CLASSES * PER_CLASS, 3, SIZE, SIZE)
        self.our_images = self.images.contiguous(memory_format=torch.channels_last)
        self.step, self.test = (
            draw(STEP_EPISODES),
            draw(max(2, episodes // 100) if name == "maml" else episodes),
        )
        self.our_optimizer = adamw([([*self.network.parameters(), *self.method.parameters()], 1e-4)], 0)
        self.their_optimizer = torch.optim.Adam(self.theirs.parameters(), 1e-4)

    def our_step(self) -> None:
        step, images = self.step, self.our_images
        with self.runtime.autocast():
            support, query = self.network.train().episode(
                images[step.support.flatten()], None, images[step.query.flatten()], self.readout
            )
        labelled = Support.of_equal_classes(support.unflatten(0, step.support.shape))._replace(
            space=self.space
        )
        self.method.train().loss(labelled, query.unflatten(0, step.query.shape), step.answers).backward()
        self.our_optimizer.step()
        self.our_optimizer.zero_grad()

    def their_step(self) -> None:
        self.theirs.train()
        for support, query in zip(self.step.support[..., 0], self.step.query, strict=True):
            F.cross_entropy(self.their_logits(self.images[support], self.images[query]), ANSWERS).backward()
        self.their_optimizer.step()
        self.their_optimizer.zero_grad()

    @torch.no_grad()
    def our_test(self) -> None:
        def embed(indices: Tensor, *_: object) -> Tensor:
            network, batches = self.network.eval(), indices.split(self.runtime.batch_size(SIZE))
            with self.runtime.autocast():
                return torch.cat([network(self.our_images[part], None, self.readout) for part in batches])[
                    None
                ]

        table = FeatureTable.of(
            embed, self.test.support, self.test.query, None, self.method.needs, self.space
        )
        table.accuracies(self.test, self.method.eval().requires_grad_(False))

    @torch.no_grad()
    def their_test(self) -> None:
        self.theirs.eval(), self.their_head.eval()
        inputs, logits = self.images, self.their_logits
        if self.name != "maml":
            inputs, logits = torch.cat(list(map(self.body, inputs.split(128)))), self.their_cached_logits
        for support, query in zip(self.test.support[..., 0], self.test.query, strict=True):
            (logits(inputs[support], inputs[query]).argmax(dim=1) == ANSWERS).float().mean()


def seconds(work: Callable[[], None], repeats: int) -> float:
    """The least of some runs, of which the first also warms up."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def profile(work: Callable[[], None]) -> str:
    with torch.profiler.profile() as profiler:
        work()
    costs = {event.key: event.self_cpu_time_total for event in profiler.key_averages()}
    largest = sorted(costs, key=costs.__getitem__, reverse=True)[:4]
    return ", ".join(
        f"{key.removeprefix('aten::')} {costs[key] / sum(costs.values()):.0%}" for key in largest
    )


def report(names: list[str], precision: str, episodes: int) -> None:
    runtime = Runtime.choose("cpu", precision)
    print(
        "| Method | Work | Ours, ms | Theirs, ms | Ratio | Profile of a miss |\n|---|---|---:|---:|---:|---|"
    )
    for name in names:
        race = Race(name, runtime, episodes // 10 if name == "baseline++" else episodes)
        works = {
            "step": (race.our_step, race.their_step, 4),
            f"test of {len(race.test)}": (race.our_test, race.their_test, 2),
        }
        if name == "baseline++":  # Easyfsl has only its adaptation.
            del works["step"]
        for title, (ours, theirs, repeats) in works.items():
            our_time, their_time = seconds(ours, repeats), seconds(theirs, repeats)
            ratio = their_time / our_time
            times = f"{1000 * our_time:,.0f} | {1000 * their_time:,.0f} | {ratio:.1f}×"
            print(f"| {name} | {title} | {times} | {profile(ours) if ratio < 2 else ''} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(OPTIONS))
    parser.add_argument("--precision", default="auto", help="ours; the others run in fp32, as they come")
    parser.add_argument("--episodes", type=int, default=600, help="in a test")
    options = parser.parse_args()
    report(options.methods, options.precision, options.episodes)
