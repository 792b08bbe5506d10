"""The settings of the network and of its two stages of training. Defaults are the published recipes."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from episodes.settings import Augmentation, Fraction, Settings

Ways = Annotated[int, Field(ge=2, le=1000)]
Shots = Annotated[int, Field(ge=1, le=1000)]
Views = Annotated[int, Field(ge=1, le=100)]


class ModelSettings(Settings):
    backbone: str = "visformer-tiny"
    image_size: Annotated[int, Field(ge=28, le=1024)] | None = None
    crop: Literal["centre", "whole"] | None = None
    stem: Literal["strided", "fine"] | None = None
    mirror: bool = False  # Outside training, a feature is the mean of an image's and its mirror image's.


class PromptSettings(Settings):
    layer: str | None = None
    interaction: Literal["both", "spatial", "channel"] = "both"
    pooling: Literal["all", "patch", "head"] = "all"
    projector: Literal["linear", "mlp", "mlp3"] = "linear"
    scale: Literal["absolute", "tokens"] = "absolute"


class TrainingSettings(Settings):
    epochs: PositiveInt
    lr: PositiveFloat = 5e-4
    weight_decay: NonNegativeFloat = 0.05
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0
    average: Fraction = 0  # The weights that are kept are a running average, over this share of the steps.
    keep: Literal["best", "last"] = "best"
    validate_every: PositiveInt = 1


class PretrainSettings(TrainingSettings):
    epochs: PositiveInt = 800
    batch_size: Annotated[int, Field(ge=2)] = 128
    repeats: PositiveInt = 2
    muon_lr: PositiveFloat | None = None
    label_smoothing: Fraction = 0
    rotations: Fraction = 0  # The share of images that are turned. Each quarter turn is a class of its own.
    augment: Augmentation = Augmentation(min_crop_area=0.08, randaugment=2, cutout=0.5)


class MetatrainSettings(TrainingSettings):
    method: str = "semantic-prompt"
    options: dict[str, Any] = Field(default_factory=dict)
    epochs: PositiveInt = 100
    steps_per_epoch: PositiveInt | None = None
    episodes_per_step: PositiveInt = 1
    ways: Ways = 5
    shots: Shots = 1
    max_shots: Shots | None = None  # Each episode then draws its shots, from `shots` to this.
    queries: Shots = 15
    metric: Literal["cosine", "euclidean"] = "cosine"
    temperature: PositiveFloat = 0.2
    text_noise: NonNegativeFloat = 0  # Added to each prompt, as a multiple of its text vector's length.
    from_scratch: bool = False
    tune: Literal["backbone", "tail", "support-tail", "prompt"] = "backbone"
    backbone_lr: PositiveFloat = 1e-6
    tail_lr: PositiveFloat | None = None  # In place of `backbone_lr`, where `tune` is `tail`.
    channel_lr: PositiveFloat | None = None
    text_lr: PositiveFloat | None = None
    cached_views: Views = 2
    cached_images: PositiveInt = 200
    augment: Augmentation = Augmentation(min_crop_area=0.08, jitter=0.4, flip=True)

    @property
    def most_shots(self) -> int:
        return max(self.shots, self.max_shots or 0)
