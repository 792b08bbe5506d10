"""The benchmarks' official class splits."""

import functools
from dataclasses import dataclass
from importlib.resources import files

import yaml

from episodes.names import canonical, imagenet_lemmas, is_imagenet_id
from episodes.settings import Split

CIFAR_BENCHMARKS = ("cifar-fs", "fc100")
TURNS = ("rot000", "rot090", "rot180", "rot270")  # Each makes a class of an Omniglot character.


@dataclass(frozen=True)
class Benchmark:
    name: str
    classes: dict[Split, list[str]]
    images: dict[Split, int]

    @functools.cached_property
    def ids(self) -> list[str]:
        return sorted(id for ids in self.classes.values() for id in ids)

    def identify(self, label: str) -> str | None:
        """The id of the class that a layout calls `label`, if the benchmark has it."""
        if self.name == "omniglot":
            return self._spelt_ids.get(canonical(label))
        key = canonical(label.rpartition("/")[2])  # A leaf class may lie under its superclass.
        if self.name in CIFAR_BENCHMARKS:
            return self._cifar_ids.get(key)
        if self.name == "cub":
            return self._spelt_ids.get(key)
        if is_imagenet_id(key[:9]):
            return key[:9] if key[:9] in self.ids else None
        return self._lemma_ids.get(key)

    @functools.cached_property
    def _spelt_ids(self) -> dict[str, str]:
        """With and without the serial number that CUB's folders have."""
        return {canonical(name): id for id in self.ids for name in (id, id.rpartition(".")[2])}

    @functools.cached_property
    def _cifar_ids(self) -> dict[str, str]:
        # CIFAR-100's fine labels number the names alphabetically. Some copies call the crab "cra".
        numbers = {str(number): id for number, id in enumerate(self.ids)}
        return {canonical(id): id for id in self.ids} | numbers | {"cra": "crab"}

    @functools.cached_property
    def _lemma_ids(self) -> dict[str, str]:
        return {canonical(imagenet_lemmas()[id]): id for id in self.ids}


@functools.cache
def benchmarks() -> dict[str, Benchmark]:
    table = yaml.safe_load(files("episodes").joinpath("benchmarks.yaml").read_text(encoding="utf-8"))
    table["omniglot"]["classes"] = {
        split: [
            f"{alphabet}/character{number:02}/{turn}"
            for alphabet, (first, last) in alphabets.items()
            for number in range(first, last + 1)
            for turn in TURNS
        ]
        for split, alphabets in table["omniglot"].pop("alphabets").items()
    }
    return {name: Benchmark(name, **entry) for name, entry in table.items()}
