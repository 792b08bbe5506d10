"""From parsed arguments to the library function that does the work."""

import pkgutil
from collections.abc import Callable
from typing import Any

from episodes.errors import UserError
from fewshot_sp.cli import reports
from fewshot_sp.config_files import parse_yaml

Result = dict[str, Any]

# Named rather than imported, so that a command loads only the libraries that it needs.
_COMMANDS: dict[str, tuple[str, Callable[[Result], str]]] = {
    "demo": ("fewshot_sp.demo:demo", reports.demo),
    "data": ("fewshot_sp.inspection:inspect_data", reports.data),
    "pretrain": ("fewshot_sp.training:pretrain", reports.training),
    "metatrain": ("fewshot_sp.training:metatrain", reports.training),
    "test": ("fewshot_sp.evaluation:evaluate", reports.test),
}


def run_command(name: str, arguments: dict[str, Any]) -> tuple[Result, str]:
    """The result, and the same in words."""
    settings = dict(map(_setting, arguments.pop("set", [])))
    settings |= {key: arguments.pop(key) for key in list(arguments) if "." in key or key == "seed"}
    if name == "data":
        arguments.pop("device", None)  # Packing uses none.
    function, report = _COMMANDS[name]
    result = pkgutil.resolve_name(function)(settings=settings, **arguments)
    return result, report(result)


def _setting(assignment: str) -> tuple[str, Any]:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise UserError(f'--set takes KEY=VALUE, such as pretrain.epochs=10, not "{assignment}".')
    is_template = key.endswith("template")  # Its braces are not YAML's.
    return key.strip(), value if is_template else parse_yaml(value, f"--set {key}")
