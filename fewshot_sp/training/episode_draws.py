"""Training episodes, drawn on a device with fixed shapes. Tests use `episodes.sampler`."""

import torch
from torch import Tensor

from episodes.augment.draws import BatchDraws, Seed
from episodes.image_set import ImageSet
from episodes.sampler import Episodes
from fewshot_sp.config.training import MetatrainSettings


class EpisodeDraws:
    """Every class of `images` must have enough for the most shots and the queries."""

    def __init__(self, images: ImageSet, settings: MetatrainSettings, device: torch.device) -> None:
        self.settings, self.ways = settings, min(settings.ways, len(images.classes))
        self.counts = torch.from_numpy(images.counts).to(device)
        self.starts = self.counts.cumsum(0) - self.counts
        self.places = torch.arange(images.counts.max(), device=device)
        self.way_numbers = torch.arange(self.ways, device=device)[:, None]

    def __call__(self, seed: Seed) -> tuple[Episodes, Tensor]:
        """A step's episodes, and their support's labels (episodes, n), which are −1 where it is unused."""
        settings, shots = self.settings, self.settings.most_shots
        draw = BatchDraws(settings.episodes_per_step, seed, self.counts.device)
        # The places of the highest random numbers are a draw without replacement.
        classes = draw(len(self.counts)).topk(self.ways).indices
        lots = draw(self.ways * len(self.places)).unflatten(1, (self.ways, -1))
        lots = lots.masked_fill(self.places >= self.counts[classes, None], -1)
        indices = self.starts[classes, None] + lots.topk(shots + settings.queries).indices
        support, query = indices.split([shots, settings.queries], dim=2)
        used = settings.shots + (draw(1) * (shots - settings.shots + 1)).long()
        labels = self.way_numbers.expand_as(support).masked_fill(self.places[:shots] >= used[..., None], -1)
        answers = self.way_numbers.expand_as(query).flatten(1)
        return Episodes(classes, support, query.flatten(1), answers), labels.flatten(1)
