"""Work that tests give to other processes. As a script, it is one of torchrun's."""

import os
import signal
import sys
from pathlib import Path

import torch

from episodes.dataset import open_dataset
from episodes.errors import UserError
from fewshot_sp.config.resolution import updated
from fewshot_sp.evaluation import evaluate
from fewshot_sp.methods.learner import new_learner, new_text
from fewshot_sp.methods.meta_baseline import MetaBaseline
from fewshot_sp.runs import Run
from fewshot_sp.runtime import Runtime
from fewshot_sp.team import teamwork
from fewshot_sp.training import checkpoints, metatrain, pretrain
from fewshot_sp.training.loop import Trainer
from fewshot_sp.training.stages import new_objective
from fewshot_sp.training.step import Step

# Neither 9 images nor 15 queries divide evenly between two processes.
OBJECTIVES = {
    "pretrain": {"pretrain.batch_size": 9, "pretrain.augment.randaugment": 2, "pretrain.average": 0.1},
    "backbone": {"metatrain.tune": "backbone", "metatrain.episodes_per_step": 2},
    "tail": {"metatrain.tune": "tail", "metatrain.cached_views": 2, "metatrain.max_shots": 3},
    "support-tail": {"metatrain.tune": "support-tail"},
    "method": {"metatrain.tune": "tail", "metatrain.method": "meta-baseline"},
}


class Weighted(MetaBaseline):
    """A method with weights of its own."""

    def __init__(self, setup):
        super().__init__(setup)
        self.weights = torch.nn.Parameter(torch.ones(setup.network.width))

    def fit(self, support):
        return super().fit(support._replace(features=support.features * self.weights))


def train_with_frequent_saves(run, settings, cache):
    os.environ["FSP_CACHE"] = cache
    checkpoints.Checkpoints.are_due = lambda self, ends_epoch: True  # So that kills also land in writes.
    pretrain(run, config="cifar-fs-cpu", settings=settings)
    metatrain(run)


def objective_of(run, name, device="cpu", settings=None):
    """With the run's data and text, and seeded weights."""
    config = Run(run).metatrain.config()
    config = updated(config, OBJECTIVES[name] | {"metatrain.cached_images": 4} | (settings or {}))
    dataset = open_dataset(config.data)
    base = dataset.splits["train"]
    text = None if name == "pretrain" else new_text(config, [base.classes])
    torch.manual_seed(0)
    learner = new_learner(config)
    if text:
        learner.add_method(config.metatrain, text, len(base.classes))
    if name == "method":
        learner.method = Weighted(learner.method.setup)
    runtime = Runtime.choose(device, "fp32") if isinstance(device, str) else device
    return new_objective(name, learner, base, runtime, config)


def gradients(objective):
    """Of the second step, with BatchNorm's statistics held fixed."""
    for module in objective.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.training, module.train = False, lambda mode=True: None
    loss = Step(objective).loss
    for step in range(2):
        objective.zero_grad()
        loss(step).backward()
    return {name: weight.grad.cpu() for name, weight in objective.named_parameters() if weight.requires_grad}


def refusal(action):
    try:
        action()
    except UserError as error:
        return str(error)
    return None


def stopped_by_one_member(run, settings, rank):
    """Only the second process is signalled."""
    step = Trainer.step

    def step_then_signal(self):
        step(self)
        if rank == 1 and self.progress.step == 3:
            os.kill(os.getpid(), signal.SIGTERM)

    Trainer.step = step_then_signal
    try:
        pretrain(run, config=settings)
    except KeyboardInterrupt:
        return torch.load(Run(run).pretrain.checkpoint)["progress"]["step"]
    finally:
        Trainer.step = step


def as_a_team(prompted, out):
    config = out / "config.yaml"
    with teamwork() as team:
        seen = {name: gradients(objective_of(prompted, name)) for name in OBJECTIVES}
        seen["test"] = evaluate(out / "copy", settings={"test.shots": 2, "test.views": 2}, per_episode=True)
        seen["stopped at"] = stopped_by_one_member(out / "parts", config, team.rank)
        seen["summaries"] = [pretrain(out / run, config=config) for run in ("parts", "whole")]
        seen["summaries"].append(metatrain(out / "whole"))
        seen["other settings"] = refusal(lambda: pretrain(out / "whole", settings={"pretrain.epochs": 9}))
        seen["other seeds"] = refusal(
            lambda: pretrain(out / "new", config=config, settings={"seed": team.rank})
        )
    torch.save(seen, out / f"{team.rank}.pt")


if __name__ == "__main__":
    as_a_team(*map(Path, sys.argv[1:]))
