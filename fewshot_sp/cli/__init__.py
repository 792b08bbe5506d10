"""The `fsp` command. Heavy libraries are imported only once the arguments are known to be good."""

import atexit
import contextlib
import errno
import gc
import io
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence

from episodes.errors import UserError, first_line
from fewshot_sp.cli.parser import build_parser
from fewshot_sp.config.environment import is_one_of_many

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RESUME = "Any checkpoint is kept, and repeating the command continues from it."


def console() -> int:
    """`main`, for a process that does nothing else."""
    collect_rarely()
    return main()


def collect_rarely() -> None:
    """Importing torch makes a million lasting objects, and scanning them again and again takes a second."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    name, as_json = arguments.pop("command"), arguments.pop("json", False)
    from fewshot_sp.cli.commands import run_command

    speaks = not is_one_of_many() or os.environ["RANK"] == "0"
    try:
        with _messages(speaks):
            result, report = run_command(name, arguments)
    except UserError as error:
        return _fail(str(error))
    except OSError as error:
        remedy = f"\nFree some space. {_RESUME}" if error.errno in _FULL else ""
        return _fail(f"{error.filename or 'A file'}: {error.strerror or first_line(error)}.{remedy}")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("out of memory|allocate memory", str(error)):
            raise
        return _fail(
            f"Out of memory: {first_line(error)}\nFree some, divide the batch among more devices with "
            f"torchrun, or use a smaller batch, episode or model. {_RESUME}"
        )
    except KeyboardInterrupt:
        return _fail("Stopped. Repeat the command to continue.", status=130)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names come in any script, and consoles do not.
    if speaks:
        try:
            print(json.dumps(result) if as_json else report, flush=True)
        except BrokenPipeError:  # As after `| head`. Python would flush again on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 2 if result.get("unreadable") else 0


def _fail(message: str, status: int = 2) -> int:
    print(f"fsp: {message}", file=sys.stderr)
    return status


@contextlib.contextmanager
def _messages(shown: bool) -> Iterator[None]:
    """Sends the log to stderr, with whatever libraries print, since stdout must hold the result alone."""
    stream = sys.stderr if shown else io.StringIO()
    handler = logging.StreamHandler(stream)
    said: set[str] = set()

    def is_news(record: logging.LogRecord) -> bool:
        """A command may open the same data many times."""
        is_repeat = record.name.startswith("episodes") and record.getMessage() in said
        said.add(record.getMessage())
        return not is_repeat

    handler.addFilter(is_news)
    loggers = [logging.getLogger(package) for package in ("episodes", "fewshot_sp")]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
            yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
