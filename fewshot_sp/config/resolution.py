"""Which config a command runs with, given its options and what earlier stages recorded."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from episodes.benchmarks import CIFAR_BENCHMARKS
from episodes.errors import UserError
from episodes.registry import import_plugin, is_plugin
from fewshot_sp.config.files import (
    Flat,
    absolute_paths,
    flatten,
    method_settings,
    named_configs,
    read_config,
    to_config,
    to_flat,
)
from fewshot_sp.config.registries import BACKBONES, FROM_SCRATCH, PLUGIN_SETTINGS
from fewshot_sp.config.schema import Config

log = logging.getLogger(__name__)

# Changing a key forgets the settings that only made sense beside its old value.
_DEPENDANTS = {
    "data.dataset": ["data.path", "data.class_names", "data.classes"],
    "data.path": ["data.class_names", "data.classes", "data.layout", "data.label_column", "data.class_level"],
    "data.split_seed": ["data.classes"],
    "model.backbone": ["model.image_size", "model.stem", "prompt.layer"],
    "text.encoder": ["text.model"],
    "metatrain.method": ["metatrain.options"],
    "metatrain.backbone_lr": ["metatrain.tail_lr"],
}


def resolve_config(
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    recorded: Config | None = None,
) -> Config:
    """The one place where flags, YAML and a recorded run meet.

    Args:
        config: A recipe's name or a YAML file. Without it, the `recorded` config or a default recipe serves.
        settings: Dotted keys that the user typed, which win. `allow` lists the plug-ins that files may name.
        recorded: What an earlier stage ran with.
    """
    given = absolute_paths(flatten(settings or {}), Path.cwd())
    allowed = allowed_plugins(given)
    given.pop("allow", None)
    typed = to_flat(to_config(given))  # A wrong value is best reported as the user typed it.
    given = {key: typed[key] for key in given}
    if config:
        base = read_config(config)
        if recorded and not base.get("data.path") and _names_same_dataset(base | given, recorded):
            base = _section(recorded, "data.") | base | {"data.dataset": recorded.data.dataset}
    elif recorded:
        base = to_flat(recorded)
    else:
        base = read_config(_default_recipe(given))
        if base.get("data.dataset") == "shapes" and not (given.get("data.dataset") or given.get("data.path")):
            log.info("No data is named, so this uses `shapes`, which is synthetic. See --dataset and --data.")

    is_other_path = given.get("data.path") not in (None, base.get("data.path"))
    if is_other_path and (not config or base.get("data.dataset") == "shapes"):
        given.setdefault("data.dataset", None)  # A path alone means the user's own classes.
    if {given.get("data.dataset"), base.get("data.dataset")} == set(CIFAR_BENCHMARKS):
        given.setdefault("data.path", base.get("data.path"))  # Both are cut from the same images.
    start = to_config(base)
    options = start.metatrain.options
    if (method := given.get("metatrain.method")) not in (None, start.metatrain.method):
        changes = method_settings(method, given.get("data.dataset", start.data.dataset))
        given, options = changes | given, changes.get("metatrain.options", {})
    if "metatrain.options" in given:  # Naming one option keeps the others.
        given["metatrain.options"] = options | given["metatrain.options"]
    resolved = updated(start, given)
    require_allowed((to_flat(resolved)[key] for key in PLUGIN_SETTINGS), allowed)
    return resolved


def updated(config: Config, settings: Flat) -> Config:
    """`config` with some dotted keys changed."""
    base, defaults = to_flat(config), to_flat(Config())
    for key, dependants in _DEPENDANTS.items():
        if settings.get(key, base[key]) != base[key] and (key != "data.path" or base[key]):
            base |= {dependant: defaults[dependant] for dependant in dependants}
    return to_config(base | settings)


def allowed_plugins(given: Flat) -> set[str]:
    """The plug-ins that the user named. Those under `allow` are imported, which may register models."""
    listed = given.get("allow") or []
    names = [listed] if isinstance(listed, str) else list(map(str, listed))
    for name in names:
        import_plugin("plug-in", name)
    return {*names, *(value for value in given.values() if is_plugin(value))}


def require_allowed(names: Iterable[object], allowed: set[str]) -> None:
    """A stored file alone never makes us import code. Allowing a module allows every name in it."""
    plugins = {str(name) for name in names if is_plugin(name)} - allowed
    if unnamed := sorted(name for name in plugins if name.partition(":")[0] not in allowed):
        flags = " ".join(f"--allow {name}" for name in unnamed)
        raise UserError(
            f"A stored file may not name code to run. If you trust that code, pass {flags} "
            f"(in Python, settings={{'allow': {unnamed}}})."
        )


def _default_recipe(given: Flat) -> str:
    if (backbone := given.get("model.backbone")) and backbone not in BACKBONES:
        return "pretrained"
    if given.get("data.dataset") == "omniglot":  # Its images suit no other dataset's recipe.
        return "omniglot"
    if (method := given.get("metatrain.method")) in named_configs():
        return method
    if method in FROM_SCRATCH:
        return "protonet"
    return given.get("data.dataset") or ("photos" if given.get("data.path") else "shapes")


def _names_same_dataset(base: Flat, recorded: Config) -> bool:
    return base.get("data.dataset", recorded.data.dataset) == recorded.data.dataset


def _section(config: Config, prefix: str) -> Flat:
    return {key: value for key, value in to_flat(config).items() if key.startswith(prefix)}
