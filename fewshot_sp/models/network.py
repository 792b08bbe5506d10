"""One forward pass: `tail(trunk(images), text)`. Without text it is the plain backbone."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from episodes.errors import UserError
from fewshot_sp.config import BUILT_IN_BACKBONES, ModelSettings, PromptSettings
from fewshot_sp.models.backbone import Backbone, Blueprint
from fewshot_sp.models.convnets import ConvNet
from fewshot_sp.models.pretrained import load_pretrained, rebuild
from fewshot_sp.models.prompt import SemanticPrompt
from fewshot_sp.models.visformer import VARIANTS, Visformer


def build_backbone(settings: ModelSettings, blueprint: Blueprint | None = None) -> Backbone:
    """A pretrained one comes with its weights, unless it is rebuilt from its `blueprint`."""
    if settings.backbone in VARIANTS:
        return Visformer(settings)
    if settings.stem:
        raise UserError(f"model.stem is a Visformer's setting, and {settings.backbone} is none.")
    if settings.backbone in BUILT_IN_BACKBONES:
        return ConvNet(settings)
    return rebuild(blueprint) if blueprint else load_pretrained(settings)


class Network(nn.Module):
    def __init__(
        self, model: ModelSettings, prompt: PromptSettings | None = None, blueprint: Blueprint | None = None
    ) -> None:
        super().__init__()
        self.model, self.settings = model, prompt or PromptSettings()
        self.backbone = build_backbone(model, blueprint)
        self.backbone.preprocessing = self.backbone.preprocessing.model_copy(update={"crop": model.crop})
        self.preprocessing, self.width = self.backbone.preprocessing, self.backbone.width
        layer = self.settings.layer or self.backbone.default_entry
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
        self._has_batch_norm = any(isinstance(each, _BatchNorm) for each in self.modules())
        self.to(memory_format=torch.channels_last)

    def add_prompt(self, text_width: int, own_tail: bool = False) -> None:
        """With `own_tail`, prompted images pass through a copy of the tail, which can be tuned apart."""
        self.prompt = SemanticPrompt(self.settings, text_width, self._entry_width)
        self.support_tail = copy.deepcopy(self.tail_layers) if own_tail else None

    @property
    def tail_layers(self) -> nn.Sequential:
        return self.backbone.layers[self.cut :]

    def trunk(self, images: Tensor) -> Tensor:
        """(batch, 3, size, size) → tokens or maps. No text reaches it, so its output can be kept."""
        return self.backbone.layers[: self.cut](images)

    def tail(self, tokens: Tensor, text: Tensor | None = None) -> Tensor:
        """→ (batch, features), in fp32. `text` holds one vector for each image."""
        if text is None:
            return self.backbone.pool(self.tail_layers(tokens).float()).float()
        assert self.prompt is not None
        layers = self.tail_layers if self.support_tail is None else self.support_tail
        tokens = layers(self.prompt(tokens, text)).float()
        if (patches := self.backbone.patches) and tokens.shape[1] > patches:
            pooled = {"all": slice(None), "patch": slice(patches), "head": slice(patches, None)}
            tokens = tokens[:, pooled[self.settings.pooling]]
        return self.backbone.pool(tokens).float()

    def forward(self, images: Tensor, text: Tensor | None = None) -> Tensor:
        return self.tail(self.trunk(images), text)

    def episode(self, support: Tensor, text: Tensor | None, query: Tensor) -> tuple[Tensor, Tensor]:
        """The features of both. They share one trunk pass, unless BatchNorm would mix their statistics."""
        if self.training and self._has_batch_norm:
            return self.forward(support, text), self.forward(query)
        shown, asked = self.trunk(torch.cat([support, query])).split([len(support), len(query)])
        return self.tail(shown, text), self.tail(asked)
