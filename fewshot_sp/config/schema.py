"""The settings of validation and testing, and the config that gathers every section."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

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
    shots: Shots | None = None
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
