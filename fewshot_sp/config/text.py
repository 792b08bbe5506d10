"""The settings of text sources and of prompt tuning."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from episodes.settings import Augmentation, Settings
from fewshot_sp.config.training import Shots, Views

Template = Annotated[str, Field(pattern=r"\{\}")]
Decay = Annotated[float, Field(ge=0, lt=1)]

PROMPT_METHODS = ("cpkp", "kp", "random-pruning", "no-feature-loss", "coop")
TUNING_METHODS = (*PROMPT_METHODS, "zero-shot", "linear-probe")


class TextSettings(Settings):
    encoder: str = "clip"
    model: str | None = None
    template: Template = "A photo of {}"
    ensemble: bool = False
    stop_words: Literal["drop", "keep"] = "drop"  # Only GloVe has any.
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
    siblings: bool = False
    feature_loss: NonNegativeFloat = 1
    pruning: Literal["scores", "random", "none"] = "scores"
    score_epochs: PositiveInt = 5
    score_decay: Annotated[float, Field(gt=0, le=1)] = 0.8
    shuffle_entities: bool = False


class TuneSettings(Settings):
    method: str = "cpkp"
    protocol: Literal["few-shot", "base-to-new"] = "few-shot"
    form: Literal["shr", "spe", "inductive"] = "shr"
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
    context_lr: PositiveFloat | None = None  # In place of `lr`, as a share of the word vectors' deviation.
    betas: tuple[Decay, Decay] = (0.9, 0.999)  # AdamW's.
    probes: Literal["exact", "gradient"] = "exact"
    weight_decay: NonNegativeFloat = 5e-4
    views: Views | None = None
    augment: Augmentation = Augmentation(min_crop_area=0.08, flip=True)
    projection_lr: PositiveFloat = 1e-4
    ridge: PositiveFloat = 0.01
    temperature: PositiveFloat = 0.05
