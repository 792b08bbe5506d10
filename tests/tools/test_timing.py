import pytest
from helpers import QUICK, options

from timing import timed


def test_steps_are_timed_inside_the_real_command(cifar, tmp_path):
    command = [
        "pretrain",
        "--config",
        "cifar-fs-cpu",
        "--data",
        cifar,
        "--run",
        tmp_path / "run",
        *options(QUICK),
    ]
    timing = timed("timing.py", 1, *command, "--no-validate", "--max-steps", 3, cache=tmp_path)
    assert 0 < 2 * timing.report["step"] < timing.report["call"] < timing.seconds
    assert 0.2 < timing.peak_gb < 8
    assert (tmp_path / "run/pretrain/checkpoint.pt").is_file()


def test_a_command_that_fails_gives_no_figure(tmp_path):
    with pytest.raises(SystemExit, match="Failed"):
        timed("timing.py", 0, "data", "--data", tmp_path / "absent", cache=tmp_path)
