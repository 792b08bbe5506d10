"""Pretrained backbones. All but open_clip's run as timm models, whose weights keep their names."""

import functools
from typing import Any

import timm
import torch
from timm.data import resolve_model_data_config
from timm.layers import get_act_layer
from timm.models import ResNet, VisionTransformer
from torch import Tensor, nn

from episodes.errors import UserError
from episodes.settings import Preprocessing
from fewshot_sp.config.registries import BACKBONES
from fewshot_sp.config.training import ModelSettings
from fewshot_sp.models.backbone import Backbone, Blueprint, Call, VitShape
from fewshot_sp.models.downloads import OPEN_CLIP, load_open_clip, loading
from fewshot_sp.models.hugging_face import read_vit

_TIMM_CROPS: dict[str, Any] = {"center": "centre", "squash": "squash"}  # Its `border` keeps the whole image.
_MIDDLE_LAYERS = (7 / 12, 9 / 12)  # Shares of a transformer's depth.


class Pretrained(Backbone):
    """A ViT takes a prompt before any block, a ResNet before a stage, and any other at its end."""

    def __init__(self, net: Any, blueprint: Blueprint) -> None:
        super().__init__()
        self.net, self.blueprint, self.preprocessing = net.eval(), blueprint, blueprint.preprocessing
        if isinstance(net, VisionTransformer):
            layers = [Call(functools.partial(_embed, net)), *net.blocks, net.norm]
            depths = sorted({round(share * len(net.blocks)) for share in _MIDDLE_LAYERS} - {0})
            self.middle_layers = tuple((depth, net.embed_dim) for depth in depths)
            self.entries = {str(block): (1 + block, net.embed_dim) for block in range(len(net.blocks))}
            self.leading_tokens = net.num_prefix_tokens
            self.patches = net.patch_embed.num_patches + self.leading_tokens
            self.width = net.num_classes or net.embed_dim
        elif isinstance(net, ResNet):
            layers = [
                net.conv1,
                net.bn1,
                net.act1,
                net.maxpool,
                net.layer1,
                net.layer2,
                net.layer3,
                net.layer4,
            ]
            widths: list[Any] = [stage["num_chs"] for stage in net.feature_info]
            self.entries = {str(stage): (3 + stage, widths[stage - 1]) for stage in (2, 3, 4)}
            self.width = net.num_features
        else:
            layers = [net, nn.Unflatten(1, (1, -1)), nn.Identity()]
            with torch.no_grad():
                self.width = net(torch.zeros(1, 3, self.preprocessing.size, self.preprocessing.size)).shape[1]
            self.entries = {"end": (2, self.width)}
        self.__dict__["layers"] = nn.Sequential(*layers)  # Unregistered, since `net` already holds them all.

    def pool(self, tokens: Tensor) -> Tensor:
        return self.net.forward_head(tokens) if self.patches else super().pool(tokens)


def _embed(net: Any, images: Tensor) -> Tensor:
    return net.norm_pre(net._pos_embed(net.patch_embed(images)))


def load_pretrained(settings: ModelSettings) -> Pretrained:
    name = settings.backbone
    with loading("image", name, f"--backbone {BACKBONES.choices}"):
        if name.startswith(OPEN_CLIP):
            return _open_clip(name)
        if timm.is_model(name.removeprefix("timm/")):
            return _timm(name.removeprefix("timm/"), settings.image_size)
        blueprint, weights = read_vit(name, settings.image_size)
        backbone = rebuild(blueprint)
        backbone.net.load_state_dict(weights, assign=True)  # They stay mapped from the file, uncopied.
        return backbone


def rebuild(blueprint: Blueprint) -> Pretrained:
    """With its weights still to be loaded."""
    shape, size = blueprint.architecture, blueprint.preprocessing.size
    if isinstance(shape, VitShape):
        options = shape.model_dump(exclude={"epsilon"}) | {"act_layer": get_act_layer(shape.act_layer)}
        norm = functools.partial(nn.LayerNorm, eps=shape.epsilon)
        with torch.device("meta"):  # Random weights would take a second to draw.
            net = VisionTransformer(size, norm_layer=norm, weight_init="skip", **options)
        return Pretrained(net.to_empty(device="cpu"), blueprint)
    if shape.startswith(OPEN_CLIP):
        return _open_clip(shape)
    if not timm.is_model(shape):
        raise UserError(
            f'timm has no model "{shape}". If your own code registers it, pass --allow package:Name.'
        )
    return Pretrained(_create(shape, size, pretrained=False), blueprint)


def _create(name: str, size: int | None, pretrained: bool) -> Any:
    fixed = (described := timm.get_pretrained_cfg(name)) and described.fixed_input_size
    options: dict[str, Any] = {"img_size": size} if fixed and size else {}
    return timm.create_model(name, pretrained, num_classes=0, **options)


def _timm(name: str, size: int | None) -> Pretrained:
    has_weights = bool((described := timm.get_pretrained_cfg(name)) and described.has_weights)
    net = _create(name, size, pretrained=has_weights)
    given = resolve_model_data_config(net)
    preprocessing = Preprocessing(
        size=size or given["input_size"][1],
        resize=1 / given["crop_pct"],
        crop=_TIMM_CROPS.get(given["crop_mode"], "whole"),
        **{key: given[key] for key in ("mean", "std", "interpolation")},
    )
    return Pretrained(
        net, Blueprint(architecture=name, preprocessing=preprocessing, outside_data=has_weights)
    )


def _open_clip(name: str) -> Pretrained:
    clip, _ = load_open_clip(name)
    given = clip.visual.preprocess_cfg
    size = given["size"] if isinstance(given["size"], int) else given["size"][0]
    preprocessing = Preprocessing(
        size=size,
        resize=1,
        crop="whole" if given["resize_mode"] == "squash" else "centre",
        mean=given["mean"],
        std=given["std"],
        interpolation="bicubic",
    )
    temperature, bias = (
        1 / clip.logit_scale.exp().item(),
        0 if clip.logit_bias is None else clip.logit_bias.item(),
    )
    blueprint = Blueprint(architecture=name, preprocessing=preprocessing, temperature=temperature, bias=bias)
    return Pretrained(clip.visual, blueprint)
