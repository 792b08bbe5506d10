"""One forward pass: `tail(trunk(images), text)`. Without text it is the plain backbone."""

import copy
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from episodes.errors import UserError
from fewshot_sp.config.registries import BACKBONES
from fewshot_sp.config.training import ModelSettings, PromptSettings
from fewshot_sp.models.backbone import Backbone, Blueprint
from fewshot_sp.models.prompt import SemanticPrompt

# What is read from an image: its pooled feature; that and the means of some middle layers, end to end;
# the last layer's patches; or, for a method that adapts the network, the trunk's output or the image.
Readout = Literal["pooled", "layers", "patches", "tokens", "images"]


def build_backbone(settings: ModelSettings, blueprint: Blueprint | None = None) -> Backbone:
    """A pretrained one comes with its weights, unless it is rebuilt from its `blueprint`."""
    if settings.stem and not settings.backbone.startswith("visformer-"):
        raise UserError(f"model.stem is a Visformer's setting, and {settings.backbone} is none.")
    if settings.backbone not in BACKBONES:
        from fewshot_sp.models.pretrained import load_pretrained, rebuild  # timm is slow to import.

        return rebuild(blueprint) if blueprint else load_pretrained(settings)
    return BACKBONES.subclass(settings.backbone, Backbone)(settings)


class Network(nn.Module):
    def __init__(
        self, model: ModelSettings, prompt: PromptSettings | None = None, blueprint: Blueprint | None = None
    ) -> None:
        super().__init__()
        self.model, self.settings = model, prompt or PromptSettings()
        self.backbone = build_backbone(model, blueprint)
        if model.crop:
            self.backbone.preprocessing = self.backbone.preprocessing.model_copy(update={"crop": model.crop})
        self.preprocessing, self.width = self.backbone.preprocessing, self.backbone.width
        layer = self.settings.layer or self.backbone.default_entry or list(self.backbone.entries)[-1]
        if layer not in self.backbone.entries:
            choices = ", ".join(self.backbone.entries)
            raise UserError(f"{model.backbone} has no prompt.layer {layer}. Choose from {choices}.")
        if self.backbone.patches is None:
            if self.settings.interaction == "spatial":
                raise UserError(
                    f"{model.backbone} has no attention, so it takes only the channel interaction."
                )
            self.settings = self.settings.model_copy(update={"interaction": "channel"})
        self.cut, self._entry_width = self.backbone.entries[layer]
        self.prompt: SemanticPrompt | None = None
        self.support_tail: nn.Sequential | None = None
        self._has_batch_norm = any(isinstance(module, _BatchNorm) for module in self.modules())
        self.to(memory_format=torch.channels_last)

    def add_prompt(self, text_width: int, own_tail: bool = False) -> None:
        """With `own_tail`, prompted images pass through a copy of the tail, which can be tuned apart."""
        self.prompt = SemanticPrompt(self.settings, text_width, self._entry_width)
        self.support_tail = copy.deepcopy(self.tail_layers) if own_tail else None

    def avoid_channels_last(self) -> None:
        """On MPS, BatchNorm's gradients are wrong for channels-last inputs (pytorch#175189)."""
        self.to(memory_format=torch.contiguous_format)
        for module in self.modules():
            if isinstance(module, _BatchNorm):
                module.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())

    @property
    def tail_layers(self) -> nn.Sequential:
        return self.backbone.layers[self.cut :]

    def trunk_state(self) -> dict[str, Tensor]:
        """All the backbone's weights but the tail's, since a layer may use some that it does not hold."""
        tail = set(self.tail_layers.state_dict(keep_vars=True).values())
        state = self.backbone.state_dict(keep_vars=True)
        return {name: value for name, value in state.items() if value not in tail}

    def widths(self, readout: Readout) -> tuple[int, ...]:
        """Of the kinds of feature that lie end to end in that readout."""
        return self.width, *(width for _, width in self.backbone.middle_layers if readout == "layers")

    def trunk(self, images: Tensor, readout: Readout = "pooled") -> Tensor:
        """(batch, 3, size, size) → tokens or maps. No text reaches it, so its output can be kept.

        With `model.mirror`, a second axis holds each image and its mirror image.
        """
        if self._mirrors(readout):
            both = torch.stack([images, images.flip(3)], dim=1).flatten(0, 1)
            both = both.contiguous(memory_format=torch.channels_last)
            return self._trunk(both, readout).unflatten(0, (-1, 2))
        return self._trunk(images, readout)

    def tail(self, tokens: Tensor, text: Tensor | None = None, readout: Readout = "pooled") -> Tensor:
        """The trunk's output → (batch, *feature), in fp32. `text` holds one vector for each image."""
        if self._mirrors(readout):
            text = None if text is None else text[:, None].expand(-1, 2, -1).flatten(0, 1)
            return self._tail(tokens.flatten(0, 1), text, readout).unflatten(0, (-1, 2)).mean(dim=1)
        return self._tail(tokens, text, readout)

    def unmirrored(self) -> "Network":
        """The same weights without `model.mirror`, for maps of where an image is looked at."""
        network = copy.copy(self)
        network.model = self.model.model_copy(update={"mirror": False})
        return network

    def _mirrors(self, readout: Readout) -> bool:
        return self.model.mirror and not self.training and readout in ("pooled", "layers")

    def _trunk(self, images: Tensor, readout: Readout) -> Tensor:
        if readout == "images":
            return images
        return (
            self._layer_features(images) if readout == "layers" else self.backbone.layers[: self.cut](images)
        )

    def _tail(self, tokens: Tensor, text: Tensor | None, readout: Readout) -> Tensor:
        if readout in ("images", "tokens", "layers"):  # These take no prompt, so the trunk did it all.
            return tokens.float()
        if text is None:
            tokens = self.tail_layers(tokens).float()
        else:
            assert self.prompt is not None
            layers = self.tail_layers if self.support_tail is None else self.support_tail
            tokens = layers(self.prompt(tokens, text)).float()
        if readout == "patches":
            return self.backbone.patch_tokens(tokens)
        if (patches := self.backbone.patches) and tokens.shape[1] > patches:
            pooled = {"all": slice(None), "patch": slice(patches), "head": slice(patches, None)}
            tokens = tokens[:, pooled[self.settings.pooling]]
        return self.backbone.pool(tokens).float()

    def forward(self, images: Tensor, text: Tensor | None = None, readout: Readout = "pooled") -> Tensor:
        return self.tail(self.trunk(images, readout), text, readout)

    def episode(
        self, support: Tensor, text: Tensor | None, query: Tensor, readout: Readout = "pooled"
    ) -> tuple[Tensor, Tensor]:
        """The features of both. They share one trunk pass, unless BatchNorm would mix their statistics."""
        if self.training and self._has_batch_norm:
            return self.forward(support, text, readout), self.forward(query, None, readout)
        support, query = self.trunk(torch.cat([support, query]), readout).split([len(support), len(query)])
        return self.tail(support, text, readout), self.tail(query, None, readout)

    def _layer_features(self, tokens: Tensor) -> Tensor:
        middle, means = dict(self.backbone.middle_layers), []
        for index, layer in enumerate(self.backbone.layers):
            tokens = layer(tokens)
            if index in middle:
                means.append(
                    F.layer_norm(self.backbone.patch_tokens(tokens), [middle[index]]).float().mean(dim=1)
                )
        return torch.cat([self.backbone.pool(tokens.float()).float(), *means], dim=1)
