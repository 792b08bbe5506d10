"""One forward pass: `tail(trunk(images), text)`. Without text it is the plain backbone."""

import copy

import torch
from torch import Tensor, nn

from episodes.errors import UserError
from fewshot_sp.config import ModelSettings, PromptSettings
from fewshot_sp.models.extractor import Extractor
from fewshot_sp.models.prompt import SemanticPrompt
from fewshot_sp.models.visformer import Visformer


class Network(Extractor):
    def __init__(self, model: ModelSettings, prompt: PromptSettings) -> None:
        super().__init__()
        self.backbone = Visformer(model)
        self.preprocessing, self.width = self.backbone.preprocessing, self.backbone.width
        self.settings = prompt
        layer = prompt.layer or self.backbone.default_entry
        if layer not in self.backbone.entries:
            choices = ", ".join(self.backbone.entries)
            raise UserError(f"{model.backbone} has no prompt.layer {layer}. Choose from {choices}.")
        self.cut, self._entry_width = self.backbone.entries[layer]
        self.prompt: SemanticPrompt | None = None
        self.support_tail: nn.Sequential | None = None
        self.to(memory_format=torch.channels_last)

    def add_prompt(self, text_width: int, own_tail: bool = False) -> None:
        """With `own_tail`, prompted images pass through a copy of the tail, which can be tuned apart."""
        self.prompt = SemanticPrompt(self.settings, text_width, self._entry_width)
        self.support_tail = copy.deepcopy(self.tail_layers) if own_tail else None

    @property
    def tail_layers(self) -> nn.Sequential:
        return self.backbone.layers[self.cut :]

    def trunk(self, images: Tensor) -> Tensor:
        """(batch, 3, size, size) → (batch, tokens, width). No text reaches it, so its output can be kept."""
        return self.backbone.layers[: self.cut](images)

    def tail(self, tokens: Tensor, text: Tensor | None = None) -> Tensor:
        """→ (batch, features), in fp32. `text` holds one vector for each image."""
        if text is None:
            return self.tail_layers(tokens).float().mean(dim=1)
        assert self.prompt is not None
        tokens = (self.support_tail or self.tail_layers)(self.prompt(tokens, text)).float()
        patches = self.backbone.patches
        if self.settings.pooling == "head" and tokens.shape[1] > patches:
            return tokens[:, -1]
        return (tokens[:, :patches] if self.settings.pooling == "patch" else tokens).mean(dim=1)

    def structure(self) -> object:
        return self.settings.model_dump()
