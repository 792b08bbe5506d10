"""Times `fsp` as whole processes, with an empty cache, beside the plain recipe. Run it on a quiet machine.

python tools/benchmark.py CIFAR_100_CLASS_FOLDERS
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from episodes.benchmarks import benchmarks

TEST_EPISODES = 2000


class Timing(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


def timed(*arguments: object, cache: Path) -> Timing:
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"FSP_CACHE": str(cache)}
    ) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return Timing(time.perf_counter() - start, usage.ru_maxrss * bytes_per_unit / 1e9, output)


def row(task: str, seconds: float, peak_gb: float, plain: float | None = None) -> None:
    beside = f"{plain:,.1f} | {plain / seconds:.1f}×" if plain else " | "
    print(f"| {task} | {seconds:.2f} | {peak_gb:.1f} | {beside} |", flush=True)


def benchmark(data: Path, steps: int, device: str, workers: int, scratch: Path) -> None:
    def fsp(*arguments: object, cache: str = "cache") -> Timing:
        return timed("-m", "fewshot_sp", *arguments, "--device", device, cache=scratch / cache)

    def plain(task: str) -> float:
        script = Path(__file__).with_name("plain_recipe.py")
        options = ("--episodes", steps, "--device", device, "--workers", workers)
        return float(timed(script, task, data, *options, cache=scratch).output)

    print("| Task | Seconds | Peak GB | Plain recipe, seconds | Ratio |\n|---|---:|---:|---:|---:|")
    row("`fsp --help`", *fsp("--help")[:2])
    cifar = ("--config", "cifar-fs", "--data", data)
    row("`fsp data`, packing", *fsp("data", *cifar)[:2])
    row("`fsp data`, reopening", *fsp("data", *cifar)[:2])

    # Speed does not depend on what the weights and the text vectors are.
    names = benchmarks()["cifar-fs"].ids
    np.savez(
        scratch / "text.npz", names=names, features=np.random.default_rng(0).normal(size=(len(names), 512))
    )
    start, run = scratch / "start", scratch / "run"
    fsp(
        "pretrain",
        *cifar,
        "--run",
        start,
        "--no-validate",
        "--max-steps",
        1,
        "--set",
        "pretrain.batch_size=4",
    )
    metatrain = ("metatrain", "--init", start, "--run", run, "--text-encoder", scratch / "text.npz")
    one, more = (
        fsp(*metatrain, "--no-validate", "--overwrite", "--max-steps", count) for count in (1, 1 + steps)
    )
    row("`fsp metatrain`, a step", (more.seconds - one.seconds) / steps, more.peak_gb, plain("metatrain"))

    test = ("test", "--run", run, "--episodes", TEST_EPISODES)
    row("`fsp test`, 1 shot, cold", *fsp(*test, cache="cold")[:2], TEST_EPISODES * plain("test"))
    again = ("--ways", 20, "--shots", 5, "--head", "prototype")
    row("`fsp test` again, 20-way 5-shot", *fsp(*test, *again, cache="cold")[:2])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="CIFAR-100 as class folders")
    parser.add_argument("--steps", type=int, default=4, help="episodes to time where the rest are scaled")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=0, help="the plain recipe's loader processes")
    arguments = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        benchmark(**arguments, scratch=Path(scratch))
