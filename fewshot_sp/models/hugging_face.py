"""Hugging Face's DINOv2, ViT, CLIP and SigLIP checkpoints, read as timm's vision transformer.

timm cannot read these files. transformers can, but it renames the weights between its releases, so a stored
run or classifier would stop opening, and it adds two seconds to every command.
"""

import json
import re
from typing import Any

import torch
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file
from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from timm.layers import resample_abs_pos_embed

from episodes.settings import Preprocessing
from fewshot_sp.models.backbone import Blueprint, VitShape
from fewshot_sp.models.downloads import model_config, model_file
from fewshot_sp.runs.tensors import State, read_torch_file

_RENAMES = [
    (r"^(vit|dinov2|vision_model)\.", ""),
    (r"^embeddings\.(cls_token|class_embedding)", "cls_token"),
    (r"^embeddings\.position_embedding(s|\.weight)", "pos_embed"),
    (r"^embeddings\.patch_embedding(s\.projection)?", "patch_embed.proj"),
    (r"^pre_layrnorm", "norm_pre"),
    (r"^(post_)?layernorm", "norm"),
    (r"^head\.probe", "attn_pool.latent"),
    (r"^head\.attention\.out_proj", "attn_pool.proj"),
    (r"^head\.attention\.in_proj_", "attn_pool.qkv."),
    (r"^head\.layernorm", "attn_pool.norm"),
    (r"^head\.mlp", "attn_pool.mlp"),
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
_USED = r"cls_token|pos_embed|patch_embed|norm|head|blocks|attn_pool"

# What transformers assumes where a config says nothing.
_DEFAULTS = {
    "hidden_size": 768,
    "num_attention_heads": 12,
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
}
_SIGLIP_DEFAULTS = {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}


def read_vit(name: str, size: int | None) -> tuple[Blueprint, State]:
    """The image tower of a hub id or a folder, for images of `size` or else its own."""
    config = model_config(name)
    kind = config.get("model_type")
    if kind not in ("dinov2", "vit", "clip", "siglip") or config.get("use_swiglu_ffn"):
        raise ValueError(
            f"it is a {kind} model, and only DINOv2 (to large), ViT, CLIP and SigLIP of a fixed resolution "
            "are read from this format."
        )
    has_class_token = kind != "siglip"
    config = _DEFAULTS | ({} if has_class_token else _SIGLIP_DEFAULTS) | config.get("vision_config", config)
    try:
        theirs = load_file(model_file(name, "model.safetensors"))
    except (EntryNotFoundError, FileNotFoundError):
        theirs = read_torch_file(model_file(name, "pytorch_model.bin"))
    weights = _as_timm(theirs)

    patch_size = weights["patch_embed.proj.weight"].shape[2]
    native = round((weights["pos_embed"].shape[1] - has_class_token) ** 0.5) * patch_size
    if kind == "clip":
        pixels: dict[str, Any] = {"mean": OPENAI_CLIP_MEAN, "std": OPENAI_CLIP_STD}
        preprocessing = Preprocessing(size=size or native, resize=1, interpolation="bicubic", **pixels)
    else:
        given = json.loads(model_file(name, "preprocessor_config.json").read_text(encoding="utf-8"))
        preprocessing = _preprocessing(given, size, "centre" if has_class_token else "whole")
    if preprocessing.size % patch_size:
        raise ValueError(f"model.image_size must be a multiple of its patch size, {patch_size}.")
    grid = [preprocessing.size // patch_size] * 2
    weights["pos_embed"] = resample_abs_pos_embed(
        weights["pos_embed"], grid, num_prefix_tokens=int(has_class_token), antialias=False
    )

    shape = VitShape(
        patch_size=patch_size,
        embed_dim=config["hidden_size"],
        depth=sum(key.endswith("norm1.weight") for key in weights),
        num_heads=config["num_attention_heads"],
        mlp_ratio=len(weights["blocks.0.mlp.fc1.bias"]) / config["hidden_size"],
        num_classes=len(weights.get("head.weight", ())),
        pre_norm=kind == "clip",
        init_values=1 if kind == "dinov2" else None,
        act_layer=config["hidden_act"].replace("_pytorch", ""),
        epsilon=config["layer_norm_eps"],
        class_token=has_class_token,
        global_pool="token" if has_class_token else "map",
    )
    temperature = 1 / theirs["logit_scale"].exp().item() if "logit_scale" in theirs else None
    bias = float(theirs.get("logit_bias", 0))
    return Blueprint(
        architecture=shape, preprocessing=preprocessing, temperature=temperature, bias=bias
    ), weights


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
    for key in [key for key in weights if key.startswith("attn_pool.qkv.")]:
        query, *others = weights.pop(key).chunk(3)
        weights |= {key.replace("qkv", "q"): query, key.replace("qkv", "kv"): torch.cat(others)}
    for key in weights.keys() & {"cls_token", "pos_embed"}:
        weights[key] = weights[key].view(1, -1, weights[key].shape[-1])
    if "head.weight" in weights:
        weights["head.bias"] = torch.zeros(len(weights["head.weight"]))
    return weights


def _preprocessing(given: dict[str, Any], size: int | None, crop: Any) -> Preprocessing:
    def side(value: int | dict[str, int]) -> int:
        return value if isinstance(value, int) else value.get("shortest_edge") or value["height"]

    resized = side(given["size"])
    cropped = side(given["crop_size"]) if given.get("do_center_crop") else resized
    return Preprocessing(
        size=size or cropped,
        resize=resized / cropped,
        crop=crop,
        mean=given["image_mean"],
        std=given["image_std"],
        interpolation="bicubic" if given.get("resample") == 3 else "bilinear",
    )
