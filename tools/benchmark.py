"""Times the commands, each as a process of its own, beside the plain recipe and easyfsl.

Keep the machine quiet.
python tools/benchmark.py CIFAR_100_CLASS_FOLDERS --photos CALTECH_101_CLASS_FOLDERS
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import uuid
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from timing import Timing, timed

EPISODES = 2000
TUNE = ("--backbone", "facebook/dinov2-small", "--text-model", "sentence-transformers/all-MiniLM-L6-v2")
PARTS = ("ratios", "recipe", "commands", "easyfsl")


@dataclass(frozen=True)
class Input:
    name: str
    path: Path
    dataset: str  # As a setting: a benchmark, or null for own classes.
    ways: int
    five_shot_share: float  # Of the images and of the episodes alike, which keeps the ratio as it is.

    @property
    def options(self) -> list[object]:
        return ["--data", self.path, "--set", f"data.dataset={self.dataset}"]


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.warm_up = max(1, options.steps // 4)

    def fsp(self, *arguments: object, cache: Path | None = None, warm_up: int = 0) -> Timing:
        device = ("--device", self.options.device)
        return timed("timing.py", warm_up, *arguments, *device, cache=cache or self.scratch / "cache")

    def new(self) -> Path:
        """A run, or an empty cache."""
        return self.scratch / uuid.uuid4().hex

    def text(self, data: Input) -> list[object]:
        """Speed does not depend on what the text vectors are."""
        names, file = [folder.name for folder in data.path.iterdir()], self.new().with_suffix(".npz")
        np.savez(file, names=names, features=np.random.default_rng(0).normal(size=(len(names), 512)))
        return ["--text-encoder", file]

    def subset(self, folder: Path, images: slice, classes: int | None = None) -> Path:
        copy = self.new()
        for class_folder in sorted(filter(Path.is_dir, folder.iterdir()))[:classes]:
            (copy / class_folder.name).mkdir(parents=True)
            for file in sorted(class_folder.iterdir())[images]:
                shutil.copy(file, copy / class_folder.name)
        return copy

    def plain(self, task: str, data: Input, *shape: object) -> float:
        counts = ("--steps", self.options.steps, "--warm-up", self.warm_up, "--workers", self.options.workers)
        arguments = (task, data.path, "--ways", data.ways, *shape, *counts, "--device", self.options.device)
        return timed("plain_recipe.py", *arguments, cache=self.scratch).report["step"]

    def steps(self, *arguments: object, times: int = 1) -> Timing:
        last = self.warm_up + times * self.options.steps
        return self.fsp(*arguments, "--no-validate", "--max-steps", last, warm_up=self.warm_up)


def ratios(bench: Bench, data: Input) -> tuple[tuple[object, ...], float, tuple[object, ...], Path]:
    """The three main rows. It returns what `recipe` goes on with."""
    header(
        f"Visformer-T at 224 px: {data.name}, {data.ways} ways",
        "Plain recipe",
        "Ratio of the process",
        "Of the call",
    )
    # The published schedules are long enough to be compiled on a GPU, and these few steps would not be.
    compiled = ("--set", f"compile={bench.options.device.startswith('cuda')}")
    start, run = bench.new(), bench.new()
    pretraining = bench.steps("pretrain", "--config", "cifar-fs", *data.options, "--run", start, *compiled)
    row("Pre-training, a step of 128 images", pretraining, bench.plain("pretrain", data))

    shape = ("--queries", 80 // data.ways - 1)
    plain = bench.plain("metatrain", data, *shape)
    metatrain = ("metatrain", "--init", start, *bench.text(data), "--ways", data.ways, *shape)
    row("Meta-training, an episode of 80 images", bench.steps(*metatrain, "--run", run, *compiled), plain)

    test, cache = ("test", "--run", run, "--ways", data.ways), bench.new()
    row(
        f"Cold 1-shot test, {EPISODES:,} episodes",
        bench.fsp(*test, cache=cache),
        EPISODES * bench.plain("test", data),
    )
    return metatrain, plain, test, cache


def recipe(bench: Bench, data: Input) -> None:
    metatrain, plain, test, cache = ratios(bench, data)
    again = bench.fsp(*test, "--ways", 25 - data.ways, "--shots", 5, "--set", "test.views=1", cache=cache)
    row(f"A second test: {25 - data.ways} ways, 5 shots, no new views", again)

    share, fewer = data.five_shot_share, tuple[object, ...]()
    if share < 1:
        fewer = (
            "--data",
            bench.subset(data.path, slice(None, None, round(1 / share))),
            "--dataset",
            data.dataset,
        )
    episodes = round(share * EPISODES)
    row(
        f"Cold 5-shot test, 10 views, {episodes:,} episodes" + f" of {share:.0%} of the images" * (share < 1),
        bench.fsp(*test, "--shots", 5, "--episodes", episodes, *fewer, cache=bench.new()),
        episodes * bench.plain("test", data, "--shots", 5, "--views", 10),
    )

    for tune, times in [("support-tail", 10), ("tail", 3)]:
        cached = (
            f"metatrain.{setting}"
            for setting in (f"tune={tune}", "cached_views=1", "cached_images=1", "steps_per_epoch=10000")
        )
        timing = bench.steps(*metatrain, "--run", bench.new(), "--set", *cached, times=times)
        row(f"Meta-training with the trunk cached, `{tune}`", timing, plain)


def commands(bench: Bench, data: Input) -> None:
    header(f"The laptop recipe: {data.name}")
    cache, run = bench.new(), ("--run", bench.new())
    for task in ("packing", "reopening"):
        row(f"`fsp data`, {task}", bench.fsp("data", *data.options, cache=cache))
    pretrain = ("pretrain", "--config", "cifar-fs-cpu", *data.options, "--max-steps", 50)
    row("`fsp pretrain`, 50 steps", bench.fsp(*pretrain, *run, cache=cache))
    row("`fsp metatrain`", bench.fsp("metatrain", *bench.text(data), *run, cache=cache))
    for shots in (1, 5):
        test = ("test", *run, "--ways", data.ways, "--shots", shots)
        row(
            f"`fsp test`, {data.ways}-way {shots}-shot, {'cold' if shots > 1 else 'packed'}",
            bench.fsp(*test, cache=bench.new() if shots > 1 else cache),
        )
    for kind in ("tsne", "attention", "curves", "confusion", "episode"):
        row(
            f"`fsp plot {kind}`",
            bench.fsp("plot", kind, *run, "--out", bench.new().with_suffix(".png"), cache=cache),
        )


def pretrained_commands(bench: Bench, photos: Path) -> None:
    header("DINOv2-S, already downloaded: the photos")
    for classes in (5, None):
        data = bench.subset(photos, slice(None), classes)
        tune = ("tune", "--data", data, "--shots", 2, *TUNE, "--run", bench.new(), "--set", "tune.seeds=1")
        row(
            f"`fsp tune`, {len(list(data.iterdir()))} classes, 2 shots, one seed",
            bench.fsp(*tune, cache=bench.new()),
        )


def easyfsl(bench: Bench, data: Input) -> None:
    header(f"Beside easyfsl: {data.name}, {data.ways} ways", "easyfsl", "Ratio of the process", "Of the call")
    run, saved = bench.new(), bench.new().with_suffix(".npz")
    untrained = ("--no-validate", "--max-steps", 1, "--set", "pretrain.batch_size=4")
    bench.fsp("pretrain", "--config", "cifar-fs", *data.options, "--run", run, *untrained)
    ours = bench.fsp("test", "--run", run, "--ways", data.ways, "--save", saved, cache=bench.new())
    theirs = timed("against_easyfsl.py", saved, "--from-images", bench.options.device, cache=bench.scratch)
    row(f"Embedding each image once, then {EPISODES:,} episodes", ours, theirs.report["call"], theirs.seconds)
    print(flush=True)
    subprocess.run(
        [sys.executable, Path(__file__).with_name("against_easyfsl.py"), saved, "--episodes", "40"],
        check=True,
    )


def header(title: str, *beside: str) -> None:
    columns = [title, "Process, s", "Call, s", "Peak GB", *beside]
    print(f"\n| {' | '.join(columns)} |\n|---|{'---:|' * (len(columns) - 1)}")


def row(task: str, ours: Timing, their_call: float | None = None, their_process: float | None = None) -> None:
    """A step has no process of its own. The plain recipe's start-up is never counted."""
    report, is_step = ours.report, "step" in ours.report
    call = report["step"] if is_step else report["call"]
    memory = f"{ours.peak_gb:.1f}" + (f" + {report['gpu_gb']:.1f} on the GPU" if "gpu_gb" in report else "")
    cells = [task, "" if is_step else _seconds(ours.seconds), _seconds(call), memory]
    if their_call:
        whole = "" if is_step else f"{(their_process or their_call) / ours.seconds:,.1f}×"
        cells += [_seconds(their_call), whole, f"{their_call / call:,.1f}×"]
    print(f"| {' | '.join(cells)} |", flush=True)


def _seconds(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def benchmark(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="CIFAR-100 as class folders")
    add("--photos", type=Path, help="class folders of 20 or more photos for each of 99 or more classes")
    add("--parts", nargs="+", choices=PARTS, default=PARTS[1:], help="recipe includes ratios")
    add(
        "--steps",
        type=int,
        default=3,
        help="steps and plain episodes to time, from which the rest are scaled",
    )
    add(
        "--five-shot-share",
        type=float,
        default=1,
        help="of CIFAR-FS's 5-shot test, which takes a CPU 40 minutes",
    )
    add("--device", default="cpu")
    add("--workers", type=int, default=0, help="the plain recipe's loader processes")
    options = parser.parse_args(arguments)
    inputs = [Input("CIFAR-FS", options.data, "cifar-fs", 5, options.five_shot_share)]
    inputs += [Input("the photos", options.photos, "null", 20, 1)] * bool(options.photos)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for part in (ratios, recipe, commands):
            for data in inputs if part.__name__ in options.parts else ():
                part(bench, data)
        if "commands" in options.parts and options.photos:
            pretrained_commands(bench, options.photos)
        if "easyfsl" in options.parts and find_spec("easyfsl"):
            easyfsl(bench, inputs[-1])
        elif "easyfsl" in options.parts:
            print("\neasyfsl is left out. To add it: pip install easyfsl==1.5.0")


if __name__ == "__main__":
    benchmark()
