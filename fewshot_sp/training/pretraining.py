"""Pre-training: cross-entropy over the base classes."""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from episodes.augment.draws import to_device
from episodes.image_set import ImageSet
from episodes.loader import Loader
from fewshot_sp.config.training import PretrainSettings
from fewshot_sp.methods.learner import Learner
from fewshot_sp.runtime import Runtime
from fewshot_sp.training.objective import NetworkObjective
from fewshot_sp.training.optimizers import Muon, adamw


class Pretraining(NetworkObjective):
    settings: PretrainSettings

    def __init__(
        self, learner: Learner, images: ImageSet, runtime: Runtime, settings: PretrainSettings, seed: int
    ) -> None:
        super().__init__(learner, images, runtime, seed)
        self.settings, self.network_pass = settings, learner.network.forward
        self.classifier = nn.Linear(
            learner.network.width, len(images.classes) * (4 if settings.rotations else 1)
        )
        nn.init.trunc_normal_(self.classifier.weight, std=0.02)
        nn.init.zeros_(self.classifier.bias)
        self.loader = Loader(images, learner.network.preprocessing, runtime.device)
        self.distinct = min(len(images), max(1, self.settings.batch_size // self.settings.repeats))
        self.steps_per_epoch = len(images) // self.distinct
        self.order = functools.lru_cache(1)(self._order)
        self.to(runtime.device)

    def optimizers(self) -> list[Optimizer]:
        lr, muon_lr, decay = self.settings.lr, self.settings.muon_lr, self.settings.weight_decay

        def is_hidden_matrix(name: str, weight: Tensor) -> bool:
            return weight.ndim == 4 and "position" not in name and weight.shape[1] != 3

        matrices = [weight for name, weight in self.named_parameters() if is_hidden_matrix(name, weight)]
        if muon_lr is None or not matrices:
            return [adamw([(self.parameters(), lr)], decay)]
        others = [weight for name, weight in self.named_parameters() if not is_hidden_matrix(name, weight)]
        dtype = torch.bfloat16 if self.runtime.precision == "bf16" else torch.float32
        return [adamw([(others, lr)], decay), Muon(matrices, muon_lr, decay, dtype)]

    def forward(self, step: int) -> Tensor:
        epoch, number = divmod(step, self.steps_per_epoch)
        indices = np.tile(self.order(epoch)[number * self.distinct :][: self.distinct], self.settings.repeats)
        share, weight = self.team.share, self.team.weight(len(indices))
        batch = self.loader.random(torch.from_numpy(indices), self.settings.augment, [self.seed, step], share)
        labels = to_device(batch, self.images.labels[indices[share]])
        if self.settings.rotations:
            coins = to_device(batch, np.random.default_rng([self.seed, step, 1]).random(len(indices))[share])
            turns = (1 + 3 * coins / self.settings.rotations).long() * (coins < self.settings.rotations)
            for bit in (1, 2):
                batch = torch.where((turns & bit).bool().view(-1, 1, 1, 1), batch.rot90(bit, (2, 3)), batch)
            batch = batch.contiguous(memory_format=torch.channels_last)
            labels = labels + turns * len(self.images.classes)
        self.train()
        with self.runtime.autocast():
            features = self.network_pass(batch)
        return weight * F.cross_entropy(
            self.classifier(features), labels, label_smoothing=self.settings.label_smoothing
        )

    def _order(self, epoch: int) -> np.ndarray:
        return np.random.RandomState([self.seed, epoch]).permutation(len(self.images))
