"""The three checks that need a GPU. Each is sized for 10 minutes on an H100."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch

from fewshot_sp.cli import main as fsp

from benchmark import benchmark

ROOT = Path(__file__).parents[1]


def tests(options: argparse.Namespace) -> int:
    return subprocess.run([sys.executable, "-m", "pytest", "tests/gpu"], cwd=ROOT).returncode


def speed(options: argparse.Namespace) -> int:
    benchmark([options.data, "--parts", "recipe", "--device", "cuda", "--workers", "8", "--steps", "80"])
    return 0


def accuracy(options: argparse.Namespace) -> int:
    """Repeat it to resume, though the time is then only that of what was left."""
    start, common = time.perf_counter(), ["--run", options.run, "--device", "cuda"]
    data = ["--data", options.data] if options.data else []
    commands = [
        ["pretrain", "--config", "cifar-fs-fast", *data],
        ["metatrain", "--text-encoder", options.text],
        *(
            ["test", "--shots", shots, "--set", f"precision={precision}"]
            for precision in ("bf16", "fp32")
            for shots in "15"
        ),
        ["test", "--shots", "1", "--head", "prototype"],  # The paper's own heads.
        ["test", "--shots", "5", "--head", "logistic"],
    ]
    for command in commands:
        print(f"$ fsp {' '.join(command)}", flush=True)
        if status := fsp([*command, *common]):
            return status
        print(f"{time.perf_counter() - start:.0f} s so far", flush=True)
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    checks = parser.add_subparsers(required=True)
    checks.add_parser("tests", help="the GPU against the CPU").set_defaults(check=tests)
    timing = checks.add_parser("speed", help="the ratios to the plain recipe")
    timing.add_argument("data", help="CIFAR-100 as class folders")
    timing.set_defaults(check=speed)
    training = checks.add_parser("accuracy", help="trains and tests cifar-fs-fast")
    training.add_argument("--data", help="default: download CIFAR-100")
    training.add_argument("--text", default="clip", help="clip, or a .npz file of its vectors")
    training.add_argument("--run", default="runs/cifar-fs-fast")
    training.set_defaults(check=accuracy)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    sys.exit(options.check(options))
