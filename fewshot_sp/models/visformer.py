"""timm's Visformer as a sequence of layers, on tokens from stage 2 on so that a prompt can join them."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch.nn.functional as F
from timm.layers import PatchEmbed
from timm.models import visformer
from torch import Tensor, nn

from episodes.settings import Preprocessing
from fewshot_sp.config.training import ModelSettings
from fewshot_sp.models.backbone import Backbone, Call
from fewshot_sp.models.convnets import conv_norm


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    return [*conv_norm(inputs, outputs, kernel, stride), nn.ReLU(inplace=True)]


def _published(build: Callable[..., Any], size: int, fine_stem: bool) -> Any:
    # timm sizes its position embeddings for a stem that halves the image, which the fine one does not.
    net = build(img_size=2 * size if fine_stem else size, num_classes=0)
    if fine_stem:
        width = net.stem[0].out_channels
        net.stem = nn.Sequential(*_conv(3, width), *_conv(width, width))
        net.patch_embed1.img_size = None
    return net


def _dense(width: int, depth: tuple[int, int, int], size: int, fine_stem: bool) -> Any:
    """For 32 px images, on 16², 8² and 4² tokens. Dense convolutions run faster than narrow grouped ones."""
    shape: dict[str, Any] = {
        "embed_dim": width,
        "depth": depth,
        "num_heads": width // 32,
        "mlp_ratio": 2,
        "group": 1,
    }
    shape |= {
        "attn_stage": "011",
        "spatial_conv": "100",
        "norm_layer": nn.BatchNorm2d,
        "embed_norm": nn.BatchNorm2d,
    }
    # timm's own stem and first patches would shrink the image more than these do.
    net = visformer.Visformer((4 if fine_stem else 2) * size, num_classes=0, **shape)
    net.stem = nn.Sequential(*(_conv(3, 24) if fine_stem else _conv(3, 24, kernel=7, stride=2)))
    net.patch_embed1 = PatchEmbed(None, 2, 24, width // 2, nn.BatchNorm2d, flatten=False)
    return net


def _convolutional(width: int, blocks: int, size: int, fine_stem: bool) -> Any:
    """Attention only on the last 4² tokens. In a short training, convolutions learn more for their cost."""
    net = _dense(width, (0, 0, blocks), size, fine_stem)
    stem = _conv(3, width // 2, 4, 2) if fine_stem else _conv(3, width // 2, 8, 4)
    net.stem, net.patch_embed1 = nn.Sequential(*stem), nn.Sequential(*_conv(width // 2, width // 2))
    net.patch_embed2, net.patch_embed3 = _Halving(width // 2), _Halving(width)
    return net


class _Halving(nn.Module):
    """To half the side and twice the channels, and then a residual convolution."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        conv, *rest = _conv(inputs, 2 * inputs)
        self.halve = nn.Sequential(conv, nn.MaxPool2d(2), *rest)
        self.residual = nn.Sequential(*_conv(2 * inputs, 2 * inputs))

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.halve(maps)
        return maps + self.residual(maps)


@dataclass(frozen=True)
class Variant:
    build: Callable[[int, bool], Any]
    size: int
    stem: str = "strided"
    resize: float = 1.1
    prompt_layer: str = "3.2"


VARIANTS = {
    "visformer-tiny": Variant(partial(_published, visformer.visformer_tiny), 224),
    "visformer-tiny-84": Variant(partial(_published, visformer.visformer_tiny), 84, stem="fine"),
    "visformer-small": Variant(partial(_published, visformer.visformer_small), 224),
    "visformer-mini": Variant(partial(_dense, 192, (3, 2, 3)), 32, "fine", resize=1, prompt_layer="3.1"),
    "visformer-micro": Variant(partial(_dense, 128, (1, 1, 2)), 32, "fine", resize=1, prompt_layer="3.1"),
    "visformer-conv": Variant(partial(_convolutional, 128, 1), 32, "fine", resize=1, prompt_layer="3.0"),
}


class Visformer(Backbone):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        variant = VARIANTS[settings.backbone]
        self.preprocessing = Preprocessing(size=settings.image_size or variant.size, resize=variant.resize)
        self.default_entry = variant.prompt_layer
        net = variant.build(self.preprocessing.size, (settings.stem or variant.stem) == "fine")
        self.width = net.num_features
        self.patches = net.pos_embed3[0, 0].numel()

        layers: OrderedDict[str, nn.Module] = OrderedDict(
            stem=net.stem, embed1=_Embed(net.patch_embed1, net.pos_embed1), stage1=net.stage1
        )
        for block in net.stage1:
            block.mlp.act1 = block.mlp.act2 = Call(_gelu_on_maps)
        self.entries = {}
        for stage in (2, 3):
            position, previous = (getattr(net, f"pos_embed{number}") for number in (stage, stage - 1))
            layers[f"embed{stage}"] = _Tokens(
                getattr(net, f"patch_embed{stage}"), position, previous.shape[2]
            )
            for number, block in enumerate(getattr(net, f"stage{stage}")):
                self.entries[f"{stage}.{number}"] = len(layers), position.shape[1]
                layers[f"stage{stage}_{number}"] = _Block(block)
        layers["norm"] = _TokenNorm(net.norm)
        self.layers = nn.Sequential(layers)

        ours = {id(tensor): key for key, tensor in self.state_dict(keep_vars=True).items()}
        self.timm_keys = {key: ours[id(tensor)] for key, tensor in net.state_dict(keep_vars=True).items()}


def _gelu_on_maps(maps: Tensor) -> Tensor:
    """A CPU's faster GELU takes only contiguous tensors, which channels-last maps are in this order."""
    return F.gelu(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """A CPU's fused attention has a backward pass that is several times slower than these products'."""
    if query.requires_grad and query.is_cpu:
        return (query @ key.mT * query.shape[3] ** -0.5).softmax(dim=3) @ value
    return F.scaled_dot_product_attention(query, key, value)


class _Embed(nn.Module):
    def __init__(self, patches: nn.Module, position: nn.Parameter) -> None:
        super().__init__()
        self.patches, self.position = patches, position

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.patches(maps)
        return maps + self.position.to(maps.dtype)  # An fp32 sum would keep every later residual in fp32.


class _Tokens(_Embed):
    """The start of stage 2 or 3. A prompt token from the stage before is dropped here."""

    def __init__(self, patches: nn.Module, position: nn.Parameter, side: int) -> None:
        super().__init__(patches, position)
        self.side = side

    def forward(self, maps: Tensor) -> Tensor:
        if maps.ndim == 3:
            maps = maps[:, : self.side**2].unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
        return super().forward(maps).permute(0, 2, 3, 1).flatten(1, 2)


class _TokenNorm(nn.Module):
    def __init__(self, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(tokens.unsqueeze(2).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(2)


class _Block(nn.Module):
    """timm's block, whose 1 × 1 convolutions are matrix products on tokens."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.heads: int = block.attn.num_heads
        self.norm1, self.norm2 = _TokenNorm(block.norm1), _TokenNorm(block.norm2)
        self.qkv, self.proj = block.attn.qkv.weight, block.attn.proj.weight
        self.expand, self.reduce = block.mlp.conv1.weight, block.mlp.conv3.weight

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = F.linear(self.norm1(tokens), self.qkv.flatten(1)).unflatten(2, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)  # each (batch, heads, tokens, head width)
        mixed = _attend(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + F.linear(mixed, self.proj.flatten(1))
        hidden = F.gelu(F.linear(self.norm2(tokens), self.expand.flatten(1)))
        return tokens + F.linear(hidden, self.reduce.flatten(1))
