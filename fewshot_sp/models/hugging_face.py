"""Hugging Face's DINOv2, ViT and CLIP checkpoints, read as timm's vision transformer.

Their files keep one layout, while transformers renames its modules between releases and is slow to import.
"""

import json
import re
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from timm.layers import resample_abs_pos_embed

from episodes.settings import Preprocessing
from fewshot_sp.models.backbone import Blueprint, VitShape
from fewshot_sp.models.weights import State, read_torch_file, read_weights

_RENAMES = [
    (r"^(vit|dinov2|vision_model)\.", ""),
    (r"^embeddings\.(cls_token|class_embedding)", "cls_token"),
    (r"^embeddings\.position_embedding(s|\.weight)", "pos_embed"),
    (r"^embeddings\.patch_embedding(s\.projection)?", "patch_embed.proj"),
    (r"^pre_layrnorm", "norm_pre"),
    (r"^(post_)?layernorm", "norm"),
    (r"^visual_projection", "head"),
    (r"^encoder\.layers?", "blocks"),
    (r"layernorm_before|layer_norm1", "norm1"),
    (r"layernorm_after|layer_norm2", "norm2"),
    (r"attention\.output\.dense|self_attn\.out_proj", "attn.proj"),
    (r"(attention\.attention|self_attn)\.([qkv])\w+", r"attn.\2"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
]
_USED = r"cls_token|pos_embed|patch_embed|norm|head|blocks"

# What transformers assumes where a config says nothing.
_DEFAULTS = {
    "hidden_size": 768,
    "num_attention_heads": 12,
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
}


def read_vit(name: str, size: int | None) -> tuple[Blueprint, State]:
    config = json.loads(_file(name, "config.json").read_text(encoding="utf-8"))
    kind = config.get("model_type")
    if kind not in ("dinov2", "vit", "clip") or config.get("use_swiglu_ffn"):
        raise ValueError(
            f"it is a {kind} model, and only DINOv2 (to large), ViT and CLIP are read from this format."
        )
    config = _DEFAULTS | config.get("vision_config", config)
    try:
        theirs = read_weights(_file(name, "model.safetensors"))
    except (EntryNotFoundError, FileNotFoundError):
        theirs = read_torch_file(_file(name, "pytorch_model.bin"))
    weights = _as_timm(theirs)

    patch_size = weights["patch_embed.proj.weight"].shape[2]
    native = round((weights["pos_embed"].shape[1] - 1) ** 0.5) * patch_size
    if kind == "clip":
        pixels: dict[str, Any] = {"mean": OPENAI_CLIP_MEAN, "std": OPENAI_CLIP_STD}
        preprocessing = Preprocessing(size=size or native, resize=1, interpolation="bicubic", **pixels)
    else:
        preprocessing = _preprocessing(
            json.loads(_file(name, "preprocessor_config.json").read_text("utf-8")), size
        )
    if preprocessing.size % patch_size:
        raise ValueError(f"model.image_size must be a multiple of its patch size, {patch_size}.")
    grid = [preprocessing.size // patch_size] * 2
    weights["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], grid, antialias=False)

    shape = VitShape(
        patch_size=patch_size,
        embed_dim=config["hidden_size"],
        depth=sum(key.endswith("norm1.weight") for key in weights),
        num_heads=config["num_attention_heads"],
        mlp_ratio=len(weights["blocks.0.mlp.fc1.bias"]) / config["hidden_size"],
        num_classes=len(weights.get("head.weight", ())),
        pre_norm=kind == "clip",
        init_values=1 if kind == "dinov2" else None,
        act_layer=config["hidden_act"],
        epsilon=config["layer_norm_eps"],
    )
    temperature = 1 / theirs["logit_scale"].exp().item() if kind == "clip" else None
    return Blueprint(architecture=shape, preprocessing=preprocessing, temperature=temperature), weights


def _file(name: str, file: str) -> Path:
    path = Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))
    return path.resolve(strict=True)


def _as_timm(theirs: State) -> State:
    weights = {}
    for key, value in theirs.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        if re.match(_USED, key):
            weights[key] = value.float()
    for key in [key for key in weights if ".attn.q." in key]:
        parts = [weights.pop(key.replace(".q.", f".{part}.")) for part in "qkv"]
        weights[key.replace(".q.", ".qkv.")] = torch.cat(parts)
    for key in ("cls_token", "pos_embed"):
        weights[key] = weights[key].view(1, -1, weights[key].shape[-1])
    if "head.weight" in weights:
        weights["head.bias"] = torch.zeros(len(weights["head.weight"]))
    return weights


def _preprocessing(given: dict[str, Any], size: int | None) -> Preprocessing:
    def side(value: int | dict[str, int]) -> int:
        return value if isinstance(value, int) else value.get("shortest_edge") or value["height"]

    resized = side(given["size"])
    cropped = side(given["crop_size"]) if given.get("do_center_crop") else resized
    return Preprocessing(
        size=size or cropped,
        resize=resized / cropped,
        mean=given["image_mean"],
        std=given["image_std"],
        interpolation="bicubic" if given.get("resample") == 3 else "bilinear",
    )
