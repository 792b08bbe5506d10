"""The `fsp` command. Heavy libraries are imported only once the arguments are known to be good."""

import contextlib
import io
import json
import logging
import sys
from collections.abc import Iterator, Sequence

from episodes.errors import UserError, first_line
from fewshot_sp.cli.parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    name, as_json = arguments.pop("command"), arguments.pop("json", False)
    from fewshot_sp.cli.commands import run_command

    try:
        # Libraries print too, and stdout must hold the result alone.
        with _logging_to_stderr(), contextlib.redirect_stdout(sys.stderr):
            result, report = run_command(name, arguments)
    except UserError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename or 'A file'}: {error.strerror or first_line(error)}.")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "memory" not in str(error).lower():
            raise
        return _fail(f"Out of memory: {first_line(error)}\nUse a smaller batch, episode or model.")
    except KeyboardInterrupt:
        return _fail("Stopped. Repeat the command to continue.", status=130)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names come in any script, and consoles do not.
    print(json.dumps(result) if as_json else report)
    return 2 if result.get("unreadable") else 0


def _fail(message: str, status: int = 2) -> int:
    print(f"fsp: {message}", file=sys.stderr)
    return status


@contextlib.contextmanager
def _logging_to_stderr() -> Iterator[None]:
    handler = logging.StreamHandler()
    loggers = [logging.getLogger(package) for package in ("episodes", "fewshot_sp")]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
