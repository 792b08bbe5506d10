"""Visformer (Chen et al. 2021) as a sequence of layers, on tokens from stage 2 on so that a prompt can join.

Its weights have the shapes of timm's, which takes seconds to import.
"""

from collections import OrderedDict
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from episodes.settings import Preprocessing
from fewshot_sp.config.training import ModelSettings
from fewshot_sp.models.backbone import Backbone
from fewshot_sp.models.convnets import conv_norm


@dataclass(frozen=True)
class Variant:
    """The published form. A subclass changes the convolutions around the attention blocks."""

    width: int  # Of stage 2. Stage 1 has half of it, and stage 3 twice.
    depths: tuple[int, int, int]
    heads: int
    size: int = 224
    stem: str = "strided"
    resize: float = 1.1
    prompt_layer: str = "3.2"
    expansion: int = 4

    def start(self, size: int, fine: bool) -> tuple[nn.Module, nn.Module, int]:
        """The stem, the first patches, and the side of the maps that they give."""
        width = self.width // 12
        stem = _conv(3, width) + _conv(width, width) if fine else _conv(3, width, 7, 2)
        if not fine:
            self.initialised(stem[0])
        return (
            nn.Sequential(*stem),
            self.initialised(_patches(width, self.width // 2, 4)),
            _side(size, fine) // 4,
        )

    def spatial_block(self) -> nn.Module:
        return _SpatialBlock(self.width // 2, self.width, groups=8)

    def halving(self, inputs: int) -> nn.Module:
        """To half the side and twice the channels."""
        return self.initialised(_patches(inputs, 2 * inputs, 2))

    def initialised(self, module: nn.Module) -> nn.Module:
        """With new kernels, and no bias."""
        for name, weight in module.named_parameters():
            if weight.ndim == 4:
                self.initialise(weight)
            elif name.endswith("bias"):
                nn.init.zeros_(weight)
        return module

    def initialise(self, kernel: Tensor) -> None:
        nn.init.kaiming_normal_(kernel, mode="fan_out", nonlinearity="relu")


@dataclass(frozen=True)
class _Dense(Variant):
    """For 32 px images, on 16², 8² and 4² tokens. Dense convolutions run faster than narrow grouped ones."""

    size: int = 32
    stem: str = "fine"
    resize: float = 1
    prompt_layer: str = "3.1"
    expansion: int = 2

    def start(self, size: int, fine: bool) -> tuple[nn.Module, nn.Module, int]:
        stem = _conv(3, 24) if fine else _conv(3, 24, 7, 2)
        return nn.Sequential(*stem), _patches(24, self.width // 2, 2), _side(size, fine) // 2

    def spatial_block(self) -> nn.Module:
        return _SpatialBlock(self.width // 2, self.width * 5 // 12, groups=1)

    def initialise(self, kernel: Tensor) -> None:
        nn.init.normal_(kernel, std=0.02)


class _Convolutional(_Dense):
    """For short trainings, with 3 × 3 convolutions down to the last tokens."""

    def start(self, size: int, fine: bool) -> tuple[nn.Module, nn.Module, int]:
        width = self.width // 2
        stem = _conv(3, width, 4, 2) + ([] if fine else _conv(width, width, 4, 2))
        return nn.Sequential(*stem), nn.Sequential(*_conv(width, width)), size // (2 if fine else 4)

    def halving(self, inputs: int) -> nn.Module:
        return _PooledResidual(inputs)


VARIANTS = {
    "visformer-tiny": Variant(192, (7, 4, 4), heads=3),
    "visformer-tiny-84": Variant(192, (7, 4, 4), heads=3, size=84, stem="fine"),
    "visformer-small": Variant(384, (7, 4, 4), heads=6),
    "visformer-mini": _Dense(192, (3, 2, 3), heads=6),
    "visformer-micro": _Dense(128, (1, 1, 2), heads=4),
    "visformer-conv": _Convolutional(128, (0, 0, 1), heads=4, prompt_layer="3.0"),
    "visformer-conv-wide": _Convolutional(256, (0, 0, 2), heads=8),
}


class Visformer(Backbone):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        variant = VARIANTS[settings.backbone]
        self.preprocessing = Preprocessing(size=settings.image_size or variant.size, resize=variant.resize)
        self.default_entry, self.entries, width = variant.prompt_layer, {}, variant.width // 2
        stem, patches, side = variant.start(
            self.preprocessing.size, (settings.stem or variant.stem) == "fine"
        )
        layers = OrderedDict(stem=stem, embed1=_Embed(patches, width, side))
        blocks = (variant.spatial_block() for _ in range(variant.depths[0]))
        layers["stage1"] = variant.initialised(nn.Sequential(*blocks))
        for stage in (2, 3):
            layers[f"embed{stage}"] = _Tokens(variant.halving(width), width := 2 * width, side)
            side //= 2
            for number in range(variant.depths[stage - 1]):
                self.entries[f"{stage}.{number}"] = len(layers), width
                layers[f"stage{stage}_{number}"] = variant.initialised(
                    _Block(width, variant.heads, variant.expansion)
                )
        layers["norm"] = _TokenNorm(width)
        self.layers, self.width, self.patches = nn.Sequential(layers), width, side**2


def _side(size: int, fine: bool) -> int:
    return size if fine else (size + 1) // 2


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    return [*conv_norm(inputs, outputs, kernel, stride), nn.ReLU(inplace=True)]


def _patches(inputs: int, outputs: int, side: int) -> nn.Module:
    return nn.Sequential(
        OrderedDict(proj=nn.Conv2d(inputs, outputs, side, side), norm=nn.BatchNorm2d(outputs))
    )


def _kernel(inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(outputs, inputs, 1, 1))


def _gelu_on_maps(maps: Tensor) -> Tensor:
    """A CPU's faster GELU takes only contiguous tensors, which channels-last maps are in this order."""
    return F.gelu(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """On few tokens in bf16, a CPU's fused backward pass is several times slower than these products'."""
    if query.requires_grad and query.is_cpu and query.dtype == torch.bfloat16 and query.shape[2] <= 128:
        return (query @ key.mT * query.shape[3] ** -0.5).softmax(dim=3) @ value
    return F.scaled_dot_product_attention(query, key, value)


class _Embed(nn.Module):
    def __init__(self, patches: nn.Module, width: int, side: int) -> None:
        super().__init__()
        self.patches, self.position = patches, nn.Parameter(0.02 * torch.randn(1, width, side, side))

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.patches(maps)
        return maps + self.position.to(maps.dtype)  # An fp32 sum would keep every later residual in fp32.


class _Tokens(_Embed):
    """The start of stage 2 or 3. A prompt token from the stage before is dropped here."""

    def __init__(self, patches: nn.Module, width: int, side: int) -> None:
        super().__init__(patches, width, side // 2)
        self.side = side

    def forward(self, maps: Tensor) -> Tensor:
        if maps.ndim == 3:
            maps = maps[:, : self.side**2].unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
        return super().forward(maps).permute(0, 2, 3, 1).flatten(1, 2)


class _TokenNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(tokens.unsqueeze(2).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(2)


class _PooledResidual(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        conv, *rest = _conv(inputs, 2 * inputs)
        self.halve = nn.Sequential(conv, nn.MaxPool2d(2), *rest)
        self.residual = nn.Sequential(*_conv(2 * inputs, 2 * inputs))

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.halve(maps)
        return maps + self.residual(maps)


class _SpatialBlock(nn.Module):
    """Stage 1's, with a 3 × 3 convolution in place of attention."""

    def __init__(self, width: int, hidden: int, groups: int) -> None:
        super().__init__()
        self.norm2, self.mlp = nn.BatchNorm2d(width), nn.ModuleDict()
        self.mlp["conv1"] = nn.Conv2d(width, hidden, 1, bias=False)
        self.mlp["conv2"] = nn.Conv2d(hidden, hidden, 3, padding=1, groups=groups, bias=False)
        self.mlp["conv3"] = nn.Conv2d(hidden, width, 1, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        expand, mix, reduce = self.mlp.values()
        return maps + reduce(_gelu_on_maps(mix(_gelu_on_maps(expand(self.norm2(maps))))))


class _Block(nn.Module):
    """Attention and an MLP. Their weights are those of 1 × 1 convolutions, used as matrices on tokens."""

    def __init__(self, width: int, heads: int, expansion: int) -> None:
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, _TokenNorm(width), _TokenNorm(width)
        self.qkv, self.proj = _kernel(width, 3 * width), _kernel(width, width)
        self.expand, self.reduce = _kernel(width, expansion * width), _kernel(expansion * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = F.linear(self.norm1(tokens), self.qkv.flatten(1)).unflatten(2, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)  # each (batch, heads, tokens, head width)
        mixed = _attend(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + F.linear(mixed, self.proj.flatten(1))
        hidden = F.gelu(F.linear(self.norm2(tokens), self.expand.flatten(1)))
        return tokens + F.linear(hidden, self.reduce.flatten(1))
