"""From parsed arguments to the library function that does the work."""

import inspect
import logging
import os
import pkgutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from episodes.errors import UserError
from episodes.registry import is_plugin
from fewshot_sp.cli import reports
from fewshot_sp.config.environment import is_one_of_many
from fewshot_sp.config.files import parse_setting

log = logging.getLogger(__name__)

Result = dict[str, Any]

# Named rather than imported, so that a command loads only the libraries that it needs.
COMMANDS: dict[str, tuple[str, Callable[[Result], str]]] = {
    "demo": ("fewshot_sp.demo:demo", reports.demo),
    "data": ("fewshot_sp.inspection:inspect_data", reports.data),
    "pretrain": ("fewshot_sp.training:pretrain", reports.training),
    "metatrain": ("fewshot_sp.training:metatrain", reports.training),
    "test": ("fewshot_sp.evaluation:evaluate", reports.test),
    "tune": ("fewshot_sp.tuning:tune", reports.tune),
    "predict": ("fewshot_sp.prediction:predict", reports.predictions),
    "score": ("fewshot_sp.prediction:score", reports.score),
    "export": ("fewshot_sp.prediction:export", reports.saved),
    "compare": ("fewshot_sp.evaluation:compare", lambda result: result["table"]),
    "plot": ("fewshot_sp.figures:plot", reports.saved),
    "cache": ("fewshot_sp.inspection:inspect_cache", reports.cache),
}
_SHARED = ("pretrain", "metatrain", "test", "compare", "demo")


def run_command(name: str, arguments: dict[str, Any]) -> tuple[Result, str]:
    """The result, and the same in words."""
    settings = dict(map(parse_setting, arguments.pop("set", [])))
    for key in [key for key in arguments if "." in key or key in ("seed", "allow")]:
        value = arguments.pop(key)
        if str(settings.get(key, value)) != str(value):
            log.warning("%s is %s, since its own option wins over --set.", key, value)
        settings[key] = value
    if "allow" in settings or any(map(is_plugin, [*settings.values(), *arguments.values()])):
        sys.path.append(os.getcwd())  # Only once the user has named code, and behind what is installed.
    target, report = COMMANDS[name]
    function = pkgutil.resolve_name(target)
    # The options that every command takes mean nothing to some.
    accepted = inspect.signature(function).parameters
    arguments |= {"settings": settings}
    unused = [key for key in ("settings", "device") if key not in accepted]
    with _processes(name):
        result = function(**{key: value for key, value in arguments.items() if key not in unused})
    return result, report(result)


def _processes(name: str) -> AbstractContextManager[object]:
    if not is_one_of_many():
        return nullcontext()
    if name not in _SHARED:
        raise UserError(f"`fsp {name}` runs in one process. torchrun is for {', '.join(_SHARED)}.")
    from fewshot_sp.team import teamwork

    return teamwork()
