"""Pre-training: cross-entropy over the base classes."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from episodes.augment.draws import BatchDraws, to_device
from episodes.augment.geometry import quarter_turns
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
        turns = 4 if settings.rotations else 1
        self.classifier = nn.Linear(learner.network.width, turns * len(images.classes))
        nn.init.trunc_normal_(self.classifier.weight, std=0.02)
        nn.init.zeros_(self.classifier.bias)
        self.loader = Loader(images, learner.network.preprocessing, runtime.device)
        self.distinct = min(len(images), max(1, self.settings.batch_size // self.settings.repeats))
        self.steps_per_epoch = len(images) // self.distinct
        self.images_per_step = self.distinct * settings.repeats
        self.clock = self.clock.to(self.loader.index_device)
        self.labels = to_device(self.clock, images.labels)
        self.batches = self.clock.new_empty(self.steps_per_epoch, self.distinct)  # Of one epoch,
        self.epoch: int | None = None  # which is this.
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

    def seek(self, step: int) -> None:
        super().seek(step)
        if self.epoch != (epoch := step // self.steps_per_epoch):
            order = np.random.RandomState([self.seed, epoch]).permutation(len(self.images))
            self.batches.copy_(torch.from_numpy(order[: self.batches.numel()]).view_as(self.batches))
            self.epoch = epoch

    def loss(self) -> Tensor:
        settings, share, seed = self.settings, self.team.share, (self.seed, self.clock)
        indices = self.batches[self.clock % self.steps_per_epoch][0].repeat(settings.repeats)
        weight = self.team.weight(len(indices))
        batch, labels = (
            self.loader.random(indices, settings.augment, seed, share),
            self.labels[indices[share]],
        )
        if settings.rotations:
            coin, turn = BatchDraws(len(indices), [*seed, 1], indices.device, share)(2).T
            turns = (coin < settings.rotations) * (1 + 3 * turn).long()
            batch, labels = quarter_turns(batch, turns), labels + turns * len(self.images.classes)
        self.train()
        with self.runtime.autocast():
            features = self.network_pass(batch)
        logits, labels = self.classifier(features), to_device(batch, labels)
        return weight * F.cross_entropy(logits, labels, label_smoothing=settings.label_smoothing)
