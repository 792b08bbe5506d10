"""Configs as YAML files, and as flat dictionaries with dotted keys."""

import difflib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from episodes.errors import UserError
from episodes.files import read_text
from episodes.registry import is_plugin
from fewshot_sp.config.registries import BACKBONES, METHODS
from fewshot_sp.config.schema import Config

Flat = dict[str, Any]

# Installing moves the recipes from the top of a checkout into the package.
_NAMED = next(filter(Path.is_dir, (folder / "configs" for folder in Path(__file__).parents[1:3])))
_MAX_CHARACTERS = 1_000_000
_MAPPINGS = ("data.classes", "knowledge.matches", "metatrain.options")  # Settings whose keys are the user's.
_PATHS = ("data.path", "data.class_names")
_NAMES_OR_PATHS = (
    "text.model",
    "model.backbone",
    "knowledge.graph",
    "knowledge.text_model",
    "knowledge.matcher",
    "tune.backbone",
)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, whose first value YAML would drop, and aliases, which can swell hugely.

    Scalars stay text for the schema to convert. YAML would read the labels 010 and no as 8 and False.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not supported; use `extends`")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key, _ in node.value if keys.count(key.value) > 1]:
            raise yaml.YAMLError(
                f"`{repeated[-1].value}` is repeated on line {repeated[-1].start_mark.line + 1}"
            )
        return super().construct_mapping(node, deep)


def named_configs() -> list[str]:
    return sorted(path.stem for path in _NAMED.glob("*.yaml"))


def method_settings(method: str, dataset: str | None = None) -> Flat:
    """What choosing a method changes in any recipe, and then what it changes for that dataset alone."""
    paths = (_NAMED / "methods" / f"{name}.yaml" for name in (method, f"{method}.{dataset}"))
    files = [path for path in paths if method in METHODS.entries and path.is_file()]
    layers = list(map(read_config, files))
    settings = {key: value for layer in layers for key, value in layer.items()}
    options = {key: value for layer in layers for key, value in layer.get("metatrain.options", {}).items()}
    return settings | ({"metatrain.options": options} if options else {})


def parse_yaml(text: str, where: object) -> Any:
    if len(text) > _MAX_CHARACTERS:
        raise UserError(f"{where} is longer than the limit of {_MAX_CHARACTERS:,} characters for a config.")
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{where} is not valid YAML: {error}") from None


def parse_setting(assignment: str) -> tuple[str, Any]:
    key, equals, value = assignment.partition("=")
    if not equals:
        raise UserError(f'--set takes KEY=VALUE, such as pretrain.epochs=10, not "{assignment}".')
    is_template = key.endswith("template")  # Its braces are not YAML's.
    return key.strip(), value if is_template else parse_yaml(value, f"--set {key}")


def read_config(name: str | Path, children: tuple[Path, ...] = ()) -> Flat:
    """The settings of a named config or a file, over those of the one that it `extends`."""
    folder = children[-1].parent if children else Path()
    path = (
        _NAMED / f"{name}.yaml" if name in named_configs() else folder / Path(name).expanduser()
    ).resolve()
    if not path.is_file():
        raise UserError(f'"{name}" is neither a file nor one of the configs {", ".join(named_configs())}.')
    if path in children:
        raise UserError(f"{path} extends itself.")
    content = parse_yaml(read_text(path), path)
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` settings.")
    parent = content.pop("extends", None)
    # A section whose lines are all commented out changes nothing.
    sections = {key.rpartition(".")[0] for key in to_flat(Config())}
    given = {
        key: value for key, value in flatten(content).items() if value is not None or key not in sections
    }
    settings = absolute_paths(given, path.parent)
    return (read_config(str(parent), (*children, path)) if parent else {}) | settings


def absolute_paths(settings: Flat, folder: Path) -> Flat:
    """A run must find its files from any working directory."""
    located = dict(settings)
    for key in (*_PATHS, *_NAMES_OR_PATHS, "text.encoder"):
        value = settings.get(key)
        # One of our names stays a name, even beside a folder that is called the same.
        is_name = key not in _PATHS and (value in (*BACKBONES, "wordnet") or is_plugin(value))
        if value is not None and not is_name:
            path = (folder / Path(str(value)).expanduser()).resolve()
            is_path = (
                key in _PATHS
                or path.suffix.lower() == ".npz"
                or (key in _NAMES_OR_PATHS and _is_meant(path, key))
            )
            located[key] = str(path) if is_path else str(value)
    return located


def _is_meant(path: Path, key: str) -> bool:
    """A model's name stays a name beside a folder that holds no model, such as a run named for it."""
    return path.exists() and (key == "knowledge.graph" or path.is_file() or any(path.glob("*config*.json")))


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in nested.items():
        dotted = f"{prefix}{key}"
        is_section = isinstance(value, Mapping) and dotted not in _MAPPINGS
        flat |= flatten(value, f"{dotted}.") if is_section else {dotted: value}
    return flat


def to_flat(config: Config) -> Flat:
    return flatten(config.model_dump(mode="json"))


def to_config(settings: Flat) -> Config:
    defaults = to_flat(Config())
    for key in settings.keys() - defaults.keys():
        close = difflib.get_close_matches(key, defaults, cutoff=0.5)
        raise UserError(
            f"There is no setting `{key}`." + (f" Did you mean {' or '.join(close)}?" if close else "")
        )
    nested: dict[str, Any] = {}
    for key, value in (defaults | settings).items():
        *sections, name = key.split(".")
        section = nested
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = "true" if (key, value) == ("test.names", True) else value
    # As they are once a run has stored them, so that it resumes.
    nested["metatrain"]["options"] = parse_yaml(
        json.dumps(nested["metatrain"]["options"]), "metatrain.options"
    )
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))} = {e['input']!r}: {e['msg']}." for e in error.errors())
        raise UserError("\n".join(faults)) from None


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
