"""Every setting, with its type. Training defaults are the published recipes."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from episodes.settings import Augmentation, DataSettings, Fraction, Seed, Settings

Ways = Annotated[int, Field(ge=2, le=1000)]
Shots = Annotated[int, Field(ge=1, le=1000)]
EpisodeCount = Annotated[int, Field(ge=2, le=100_000)]
Views = Annotated[int, Field(ge=1, le=100)]
Template = Annotated[str, Field(pattern=r"\{\}")]

BUILT_IN_BACKBONES = (
    "visformer-tiny",
    "visformer-tiny-84",
    "visformer-small",
    "visformer-mini",
    "visformer-micro",
    "resnet-12",
    "conv-4",
)


class ModelSettings(Settings):
    backbone: str = "visformer-tiny"
    image_size: Annotated[int, Field(ge=32, le=1024)] | None = None
    crop: Literal["centre", "whole"] = "centre"
    stem: Literal["strided", "fine"] | None = None


class PromptSettings(Settings):
    layer: str | None = None
    interaction: Literal["both", "spatial", "channel"] = "both"
    pooling: Literal["all", "patch", "head"] = "all"
    projector: Literal["linear", "mlp", "mlp3"] = "linear"
    scale: Literal["absolute", "tokens"] = "absolute"


class TextSettings(Settings):
    encoder: str = "clip"
    model: str | None = None
    template: Template = "A photo of {}"
    ensemble: bool = False
    definitions: Literal["none", "own", "ancestors"] = "none"
    length: PositiveFloat | None = None
    centre: bool = False


class KnowledgeSettings(Settings):
    graph: str = "wordnet"
    text_model: str = "sentence-transformers/all-mpnet-base-v2"
    matcher: str = "sentence-transformers/all-MiniLM-L6-v2"
    matches: dict[str, str] = Field(default_factory=dict)
    context_tokens: Annotated[int, Field(ge=1, le=64)] | None = None
    context_words: str | None = None
    strength: NonNegativeFloat = 0.001
    blend: NonNegativeFloat = 0
    definitions: bool = False
    ancestors: bool = False
    feature_loss: NonNegativeFloat = 1
    pruning: Literal["scores", "random", "none"] = "scores"
    score_epochs: PositiveInt = 5
    score_decay: Annotated[float, Field(gt=0, le=1)] = 0.8
    shuffle_entities: bool = False


class TrainingSettings(Settings):
    epochs: PositiveInt
    lr: PositiveFloat = 5e-4
    weight_decay: NonNegativeFloat = 0.05
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0
    keep: Literal["best", "last"] = "best"
    validate_every: PositiveInt = 1


class PretrainSettings(TrainingSettings):
    epochs: PositiveInt = 800
    batch_size: Annotated[int, Field(ge=2)] = 128
    repeats: PositiveInt = 2
    muon_lr: PositiveFloat | None = None
    label_smoothing: Fraction = 0
    augment: Augmentation = Augmentation(min_crop_area=0.08, randaugment=2, cutout=0.5)


class MetatrainSettings(TrainingSettings):
    epochs: PositiveInt = 100
    steps_per_epoch: PositiveInt | None = None
    episodes_per_step: PositiveInt = 1
    ways: Ways = 5
    shots: Shots = 1
    queries: Shots = 15
    metric: Literal["cosine", "euclidean"] = "cosine"
    temperature: PositiveFloat = 0.2
    from_scratch: bool = False
    tune: Literal["backbone", "tail", "support-tail", "prompt"] = "backbone"
    backbone_lr: PositiveFloat = 1e-6
    channel_lr: PositiveFloat | None = None
    text_lr: PositiveFloat | None = None
    cached_views: Views = 2
    cached_images: PositiveInt = 200
    augment: Augmentation = Augmentation(min_crop_area=0.08, jitter=0.4, flip=True)


class TuneSettings(Settings):
    method: Literal[
        "cpkp", "kp", "random-pruning", "no-feature-loss", "coop", "zero-shot", "linear-probe"
    ] = "cpkp"
    form: Literal["shr", "spe"] = "shr"
    backbone: str | None = None
    template: Template | None = None
    shots: Shots = 2
    seeds: Annotated[int, Field(ge=1, le=100)] = 3
    split: Literal["val", "test"] = "test"
    test_images: PositiveInt = 8
    strengths: list[NonNegativeFloat] = Field(default_factory=list)
    epochs: PositiveInt | None = None
    batch_size: PositiveInt = 32
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: PositiveFloat = 0.002
    weight_decay: NonNegativeFloat = 5e-4
    views: Views | None = None
    augment: Augmentation = Augmentation(min_crop_area=0.08, flip=True)
    projection_lr: PositiveFloat = 1e-4
    ridge: PositiveFloat = 0.01
    temperature: PositiveFloat = 0.05


class ValidationSettings(Settings):
    ways: Ways = 5
    queries: Shots = 15
    episodes: EpisodeCount = 600
    images_per_class: PositiveInt | None = None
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
