"""Which config a command runs with, given its options and what earlier stages recorded."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from episodes.benchmarks import CIFAR_BENCHMARKS
from fewshot_sp.config import BUILT_IN_BACKBONES, Config
from fewshot_sp.config_files import Flat, absolute_paths, flatten, read_config, to_config, to_flat

log = logging.getLogger(__name__)

# Changing a key forgets the settings that only made sense beside its old value.
_DEPENDANTS = {
    "data.dataset": ["data.path", "data.class_names", "data.classes"],
    "data.path": ["data.class_names", "data.classes"],
    "data.split_seed": ["data.classes"],
    "model.backbone": ["model.image_size", "model.stem", "prompt.layer"],
    "text.encoder": ["text.model"],
}


def resolve_config(
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    recorded: Config | None = None,
) -> Config:
    """`settings` over the named `config`, or else the `recorded` one, or else the dataset's own recipe."""
    given = absolute_paths(flatten(settings or {}), Path.cwd())
    to_config(given)  # A wrong value is best reported as the user typed it.
    if config:
        base = read_config(config)
        if recorded and not base.get("data.path") and _names_same_dataset(base | given, recorded):
            base = _section(recorded, "data.") | base | {"data.dataset": recorded.data.dataset}
    elif recorded:
        base = to_flat(recorded)
    else:
        base = read_config(_default_recipe(given))
        if not any(given.get(key) for key in ("data.dataset", "data.path")):
            log.info("No data is named, so this uses `shapes`, which is synthetic. See --dataset and --data.")

    is_other_path = given.get("data.path") not in (None, base.get("data.path"))
    if is_other_path and (not config or base.get("data.dataset") == "shapes"):
        given.setdefault("data.dataset", None)  # A path alone means the user's own classes.
    if {given.get("data.dataset"), base.get("data.dataset")} == set(CIFAR_BENCHMARKS):
        given.setdefault("data.path", base.get("data.path"))  # Both are cut from the same images.
    return updated(to_config(base), given)


def updated(config: Config, settings: Flat) -> Config:
    base = to_flat(config)
    for key, dependants in _DEPENDANTS.items():
        if settings.get(key, base[key]) != base[key] and (key != "data.path" or base[key]):
            base |= dict.fromkeys(dependants)
    return to_config(base | settings)


def _default_recipe(given: Flat) -> str:
    if given.get("model.backbone") not in (None, *BUILT_IN_BACKBONES):
        return "pretrained"
    return given.get("data.dataset") or ("photos" if given.get("data.path") else "shapes")


def _names_same_dataset(base: Flat, recorded: Config) -> bool:
    return base.get("data.dataset", recorded.data.dataset) == recorded.data.dataset


def _section(config: Config, prefix: str) -> Flat:
    return {key: value for key, value in to_flat(config).items() if key.startswith(prefix)}
