"""Times a process. As a script, it runs one `fsp` command and reports on it from the inside.

python tools/timing.py WARM_UP_STEPS COMMAND ...
"""

import json
import os
import pkgutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple


class Timing(NamedTuple):
    seconds: float  # Of the whole process.
    peak_gb: float
    report: dict[str, Any]  # Its last line of output.


def timed(script: str, *arguments: object, cache: Path) -> Timing:
    command = [sys.executable, str(Path(__file__).with_name(script)), *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"FSP_CACHE": str(cache)}
    ) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    seconds, peak = time.perf_counter() - start, usage.ru_maxrss * bytes_per_unit / 1e9
    return Timing(seconds, peak, json.loads(output.splitlines()[-1]))


def _clock() -> float:
    """Once any GPU has caught up."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _mark_steps(steps: tuple[int, int]) -> list[float]:
    from fewshot_sp.training.loop import Trainer

    marks, step = [], Trainer.step

    def marked(trainer: Trainer) -> None:
        step(trainer)
        if trainer.progress.step in steps:
            marks.append(_clock())

    Trainer.step = marked  # type: ignore[method-assign, assignment]
    return marks


def _run(warm_up: int, arguments: list[str]) -> int:
    """`call` is what the Python API takes, once it is imported."""
    from fewshot_sp.cli import collect_rarely, main
    from fewshot_sp.cli.commands import COMMANDS

    collect_rarely()
    pkgutil.resolve_name(COMMANDS[arguments[0]][0])
    last = int(arguments[arguments.index("--max-steps") + 1]) if warm_up else 0
    marks = _mark_steps((warm_up, last)) if warm_up else []
    start = _clock()
    status = main(arguments)
    report = {"call": _clock() - start}
    if len(marks) == 2:
        report["step"] = (marks[1] - marks[0]) / (last - warm_up)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        report["gpu_gb"] = torch.cuda.max_memory_reserved() / 1e9
    print(json.dumps(report))
    return status


if __name__ == "__main__":
    sys.exit(_run(int(sys.argv[1]), sys.argv[2:]))
