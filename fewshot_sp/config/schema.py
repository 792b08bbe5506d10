"""The settings of validation and testing, and the config that gathers every section."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from episodes.errors import UserError
from episodes.settings import Augmentation, DataSettings, Seed, Settings
from fewshot_sp.config.text import KnowledgeSettings, TextSettings, TuneSettings
from fewshot_sp.config.training import (
    MetatrainSettings,
    ModelSettings,
    PretrainSettings,
    PromptSettings,
    Shots,
    Views,
    Ways,
)

EpisodeCount = Annotated[int, Field(ge=2, le=100_000)]


class ValidationSettings(Settings):
    ways: Ways = 5
    queries: Shots = 15
    episodes: EpisodeCount = 600
    images_per_class: PositiveInt | None = None
    head: str = "method"
    align: bool = False


class TestSettings(Settings):
    __test__ = False  # Not one of pytest's.

    ways: Ways = 5
    max_ways: Ways | None = None  # Episodes then have from `ways` to this many.
    shots: Shots | None = None
    max_shots: Shots | None = None  # Each class then draws its own, from `shots` to this.
    queries: Shots = 15
    episodes: EpisodeCount = 2000
    seed: Seed = 0
    split: Literal["val", "test"] = "test"
    names: Literal["true", "none", "shuffled", "only"] = "true"
    head: str | None = None
    transductive: Literal["tim", "pt-map"] | None = None
    imbalance: PositiveFloat | None = None
    views: Views | None = None
    augment: Augmentation = Augmentation(min_crop_area=0.08, flip=True)


class Config(Settings):
    seed: Seed = 0
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool | None = None
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    prompt: PromptSettings = PromptSettings()
    text: TextSettings = TextSettings()
    knowledge: KnowledgeSettings = KnowledgeSettings()
    pretrain: PretrainSettings = PretrainSettings()
    metatrain: MetatrainSettings = MetatrainSettings()
    validation: ValidationSettings = ValidationSettings()
    test: TestSettings = TestSettings()
    tune: TuneSettings = TuneSettings()

    @property
    def test_shots(self) -> int:
        return self.test.shots or self.metatrain.shots


def span_settings(section: str, name: str, span: str) -> dict[str, int | None]:
    """The two settings that `5` or `5-20` stands for, where `name` is `ways` or `shots`."""
    found = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", span)
    if not found or int(found[2] or found[1]) < int(found[1]):
        raise UserError(f'--{name} takes a number or a rising range, such as 5 or 5-20, not "{span}".')
    least, most = int(found[1]), int(found[2] or found[1])
    return {f"{section}.{name}": least, f"{section}.max_{name}": most if most > least else None}


def span_text(result: Mapping[str, Any], name: str) -> str:
    """A test's `ways` or `shots`, as they are typed."""
    most = result.get(f"max_{name}")
    return f"{result[name]}-{most}" if most else str(result[name])
