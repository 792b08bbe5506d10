"""Typed settings for data, preprocessing and augmentation."""

from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
DatasetName = Literal["mini-imagenet", "tiered-imagenet", "cifar-fs", "fc100", "omniglot", "cub", "shapes"]

Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Settings(BaseModel):
    """Immutable, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class DataSettings(Settings):
    dataset: DatasetName | None = None
    path: str | None = None
    layout: str | None = None  # One of `episodes.sources.LAYOUTS`. Recognised from the files by default.
    label_column: str | None = None
    class_level: Literal["top", "leaf"] | None = None  # Which of nested folders are the classes.
    class_names: str | None = None
    split_seed: Seed = 0
    classes: dict[Split, list[str]] | None = None
    skip_unreadable: bool = False


class Preprocessing(Settings):
    """What a network expects of its input. The defaults are those of the Semantic Prompt paper."""

    size: int
    resize: float = 1.1  # The shorter side is resized to this multiple of `size` before the centre is cut.
    # `whole` squeezes all the image into the square instead, and `squash` cuts the centre after squeezing.
    crop: Literal["centre", "whole", "squash"] = "centre"
    mean: tuple[float, float, float] = (125.3 / 255, 123.0 / 255, 113.9 / 255)
    std: tuple[float, float, float] = (63.0 / 255, 62.1 / 255, 66.7 / 255)
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"


class Augmentation(Settings):
    """Applied in this order. The defaults leave the centre crop as it is."""

    min_crop_area: Annotated[float, Field(gt=0, le=1)] | None = None
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0
    jitter: Fraction = 0
    flip: bool = False
    randaugment: Annotated[int, Field(ge=0, le=10)] = 0
    cutout: Fraction = 0
