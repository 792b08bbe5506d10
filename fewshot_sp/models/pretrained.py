"""Frozen image encoders from transformers, timm and open_clip, each with its own preprocessing."""

from collections.abc import Callable
from typing import Any

import timm
from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD, resolve_model_data_config
from torch import Tensor, nn

from episodes.settings import Preprocessing
from fewshot_sp.models.extractor import Extractor
from fewshot_sp.text.pretrained import OPEN_CLIP, is_clip, load_clip, load_open_clip, loading


class FrozenEncoder(Extractor):
    """All trunk: it takes no prompt."""

    def __init__(
        self, name: str, module: nn.Module, run: Callable[[Tensor], Tensor], preprocessing: Preprocessing
    ) -> None:
        super().__init__()
        self.name, self.module, self.run, self.preprocessing = name, module, run, preprocessing
        self.eval().requires_grad_(False)
        self.width = run(
            next(module.parameters()).new_zeros(1, 3, preprocessing.size, preprocessing.size)
        ).shape[1]
        self.temperature: float | None = None  # Known only where a text encoder shares the space.

    def trunk(self, images: Tensor) -> Tensor:
        return self.run(images)

    def tail(self, tokens: Tensor, text: Tensor | None = None) -> Tensor:
        return tokens.float()

    def structure(self) -> object:
        return self.name


def load_encoder(name: str) -> FrozenEncoder:
    with loading("image", name, "--backbone"):
        if name.startswith(OPEN_CLIP):
            return _open_clip(name)
        if timm.is_model(name.removeprefix("timm/")):
            return _timm(name)
        return _clip(name) if is_clip(name, "--backbone") else _transformers(name)


def _clip(name: str) -> FrozenEncoder:
    clip, _ = load_clip(name)
    tower, projection = clip.vision_model, clip.visual_projection
    preprocessing = _clip_preprocessing(
        clip.config.vision_config.image_size, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
    )
    modules = nn.ModuleList([tower, projection])
    encoder = FrozenEncoder(
        name, modules, lambda images: projection(tower(images).pooler_output), preprocessing
    )
    encoder.temperature = 1 / clip.logit_scale.exp().item()
    return encoder


def _open_clip(name: str) -> FrozenEncoder:
    clip, _ = load_open_clip(name)
    given = clip.visual.preprocess_cfg
    size = given["size"] if isinstance(given["size"], int) else given["size"][0]
    encoder = FrozenEncoder(
        name, clip.visual, clip.encode_image, _clip_preprocessing(size, given["mean"], given["std"])
    )
    encoder.temperature = 1 / clip.logit_scale.exp().item()
    return encoder


def _timm(name: str) -> FrozenEncoder:
    network = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0)
    given = resolve_model_data_config(network)
    preprocessing = Preprocessing(
        size=given["input_size"][1],
        resize=1 / given["crop_pct"],
        **{key: given[key] for key in ("mean", "std", "interpolation")},
    )
    return FrozenEncoder(name, network, network.forward, preprocessing)


def _transformers(name: str) -> FrozenEncoder:
    from transformers import AutoImageProcessor, AutoModel

    network, report = AutoModel.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
        raise ValueError(f"it lacks weights such as {min(missing)}.")
    given = AutoImageProcessor.from_pretrained(name, trust_remote_code=False).to_dict()
    side = given["size"].get("shortest_edge") or given["size"]["height"]
    size = given["crop_size"]["height"] if given.get("do_center_crop") else side
    preprocessing = Preprocessing(
        size=size,
        resize=side / size / (given.get("crop_pct") or 1),
        mean=given["image_mean"],
        std=given["image_std"],
        interpolation="bicubic" if given["resample"] == 3 else "bilinear",
    )

    def run(images: Tensor) -> Tensor:
        hidden = network(images).last_hidden_state
        if hidden.ndim == 4:  # A convolutional network's map.
            return hidden.mean(dim=(2, 3))
        return hidden[:, 0] if hasattr(network.embeddings, "cls_token") else hidden.mean(dim=1)

    return FrozenEncoder(name, network.float(), run, preprocessing)


def _clip_preprocessing(size: int, mean: Any, std: Any) -> Preprocessing:
    return Preprocessing(size=size, resize=1, mean=mean, std=std, interpolation="bicubic")
