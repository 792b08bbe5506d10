"""The difference between two saved tests of the same episodes, with its paired 95% interval.

python tools/paired.py RUN/metatrain/results/A.json OTHER/pretrain/results/B.json
"""

import argparse
import sys
from pathlib import Path

import torch

from fewshot_sp.evaluation.scoring import Interval, interval
from fewshot_sp.runs import read_json

_FIX_THE_EPISODES = ("data_fingerprint", "seed", "ways", "shots", "queries", "episodes")


def difference(first: Path, second: Path) -> Interval:
    results = read_json(first), read_json(second)
    if differing := [key for key in _FIX_THE_EPISODES if results[0][key] != results[1][key]]:
        sys.exit(f"These are not the same episodes: they differ in {', '.join(differing)}.")
    ours, theirs = (torch.tensor(each["episode_accuracies"]) for each in results)
    return interval(ours - theirs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=Path)
    parser.add_argument("second", type=Path)
    print("{:+.2f} ± {:.2f}".format(*difference(**vars(parser.parse_args()))))
