"""Graph-tier pruning: dropping the relation types whose removal does not raise the loss."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_sp.config.text import KnowledgeSettings


class Pruning(nn.Module):
    """Training always sees the whole graph; evaluation sees the types that have earned their place so far."""

    gains: Tensor  # (epochs, types): the loss without a type less the loss with it; NaN where unmeasured
    kept: Tensor

    def __init__(self, settings: KnowledgeSettings, relation_types: int, epochs: int, seed: int) -> None:
        super().__init__()
        self.settings, self.seed = settings, seed
        self.register_buffer("gains", torch.full((epochs, relation_types), torch.nan))
        self.register_buffer("kept", torch.ones(relation_types, dtype=torch.bool))

    def forward(self) -> Tensor:
        return torch.ones_like(self.kept) if self.training else self.kept

    def measure(self, epoch: int, present: Tensor, loss_with: Callable[[Tensor], float]) -> None:
        """Scores the `present` types after an epoch, counted from 0. The others are never pruned."""
        types = torch.arange(len(self.kept), device=self.kept.device)
        whole = loss_with(types >= 0)
        for removed in types[present].tolist():
            self.gains[epoch, removed] = loss_with(types != removed) - whole
        self.kept = self._choose(epoch)

    def scores(self, epoch: int) -> Tensor:
        """The truncated moving average of the gains up to an epoch."""
        recent = self.gains[: epoch + 1].flip(0)[: self.settings.score_epochs]
        weights = self.settings.score_decay ** torch.arange(len(recent), device=recent.device)[:, None]
        weights = weights * recent.isfinite()
        return (weights * recent.nan_to_num()).sum(dim=0) / weights.sum(dim=0)

    def _choose(self, epoch: int) -> Tensor:
        """Which types to keep. `random` drops as many as the scores do, to isolate the choice."""
        scores, method = self.scores(epoch), self.settings.pruning
        kept = ~(scores <= 0) if method != "none" else torch.ones_like(self.kept)
        return self._shuffled(kept, scores.isfinite()) if method == "random" else kept

    def at_random(self) -> Tensor:
        """What `random` would have kept after the same training."""
        measured = self.gains.isfinite().any(dim=0)
        return self.kept if self.settings.pruning == "random" else self._shuffled(self.kept, measured)

    def _shuffled(self, kept: Tensor, measured: Tensor) -> Tensor:
        types, kept = measured.nonzero()[:, 0], kept.clone()
        kept[types] = kept[types[np.random.RandomState(self.seed).permutation(len(types))]]
        return kept
