"""The two ways in which text acts on an image's tokens (Chen et al. 2023)."""

import torch
from torch import Tensor, nn

from fewshot_sp.config.training import PromptSettings

_HIDDEN_LAYERS = {"linear": 0, "mlp": 1, "mlp3": 2}


def projector(kind: str, text_width: int, width: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for _ in range(_HIDDEN_LAYERS[kind]):
        layers += [nn.Linear(text_width, text_width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(text_width, width, bias=False))


class ChannelInteraction(nn.Module):
    """A shift for every patch, from the text and the mean patch."""

    def __init__(self, kind: str, text_width: int, width: int) -> None:
        super().__init__()
        self.project = projector(kind, text_width, width)
        self.mlp = nn.Sequential(
            nn.Linear(2 * width, width), nn.Sigmoid(), nn.Linear(width, width), nn.Sigmoid()
        )

    def forward(self, context: Tensor, text: Tensor) -> Tensor:
        shift = self.mlp(torch.cat([context, self.project(text)], dim=1))
        return shift - shift.mean(dim=1, keepdim=True)


class SemanticPrompt(nn.Module):
    def __init__(self, settings: PromptSettings, text_width: int, width: int) -> None:
        super().__init__()
        self.matches_tokens = settings.scale == "tokens"
        shape = (settings.projector, text_width, width)
        self.spatial = projector(*shape) if settings.interaction != "channel" else None
        self.channel = ChannelInteraction(*shape) if settings.interaction != "spatial" else None

    def forward(self, tokens: Tensor, text: Tensor) -> Tensor:
        """(batch, n, width) and (batch, text width) → (batch, n or n + 1, width)."""
        if tokens.ndim == 4:  # A convolutional network's maps, which only the channel interaction reaches.
            return self(tokens.flatten(2).mT, text).mT.unflatten(2, tokens.shape[2:])
        # The shift is below 1 by construction, so beside large tokens it does nothing unless it is scaled.
        scale = tokens.square().mean(dim=(1, 2), keepdim=True).sqrt() if self.matches_tokens else 1
        if self.channel is not None:
            tokens = tokens + scale * self.channel((tokens / scale).mean(dim=1), text)[:, None]
        if self.spatial is not None:
            tokens = torch.cat([tokens, scale * self.spatial(text)[:, None]], dim=1)
        return tokens
