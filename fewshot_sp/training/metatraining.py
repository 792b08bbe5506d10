"""Meta-training: a method's loss on episodes of the base classes."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from episodes.augment.draws import to_device
from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.loader import Loader, Part
from episodes.sampler import Episodes, sample_episodes
from fewshot_sp.config.training import MetatrainSettings
from fewshot_sp.features import Embedder, TrunkCache
from fewshot_sp.heads import Support
from fewshot_sp.methods.alignment import Embedded
from fewshot_sp.methods.learner import Learner
from fewshot_sp.runtime import Runtime
from fewshot_sp.training.objective import NetworkObjective
from fewshot_sp.training.optimizers import adamw

_PROBE_STEPS = 4


class Metatraining(NetworkObjective):
    """The published recipe: every weight is tuned, on freshly augmented images."""

    settings: MetatrainSettings

    def __init__(
        self, learner: Learner, images: ImageSet, runtime: Runtime, settings: MetatrainSettings, seed: int
    ) -> None:
        super().__init__(learner, images, runtime, seed)
        self.settings, self.needs = settings, learner.needs(learner.method)
        self.ways = min(self.settings.ways, len(images.classes))
        per_step = self.settings.episodes_per_step * self.ways * (self.settings.shots + self.settings.queries)
        self.steps_per_epoch = self.settings.steps_per_epoch or max(1, len(images) // per_step)
        self.to(runtime.device)
        self.prepare()

    def prepare(self) -> None:
        self.loader = Loader(self.images, self.learner.network.preprocessing, self.runtime.device)
        self.network_pass = self.learner.network.episode

    def tuned_layers(self) -> Iterator[nn.Parameter]:
        return self.learner.network.backbone.parameters()

    def features(
        self, episodes: Episodes, text: Tensor | None, places: np.ndarray, seed: list[int]
    ) -> tuple[Tensor, Tensor]:
        """Of every support image, and of the queries at those `places`."""
        network, augment = self.learner.network, self.settings.augment
        support = self.loader.random(episodes.support.flatten(), augment, [*seed, 1])
        query = self.loader.random(episodes.query.flatten(), augment, [*seed, 2], places)
        network.train(torch.is_grad_enabled())  # A probe must not move BatchNorm's statistics.
        with self.runtime.autocast():
            return (self.network_pass if network.training else network.episode)(
                support, text, query, self.needs.readout
            )

    def optimizers(self) -> list[Optimizer]:
        settings, prompt, text = self.settings, self.learner.network.prompt, self.learner.text
        named = list(prompt.named_parameters()) if prompt else []
        groups = [
            ([weight for name, weight in named if not name.startswith("channel.mlp")], settings.lr),
            (
                [weight for name, weight in named if name.startswith("channel.mlp")],
                settings.channel_lr or settings.backbone_lr,
            ),
            (list(self.tuned_layers()), settings.backbone_lr),
            (list(self.learner.method.parameters()), settings.lr),
            (list(text.parameters()) if text else [], settings.text_lr or settings.lr),
        ]
        if not any(weights for weights, _ in groups):
            raise UserError(
                f"With metatrain.tune={settings.tune}, {settings.method} has nothing to train. "
                "Use tail or backbone."
            )
        return [adamw(groups, settings.weight_decay)]

    def forward(self, step: int) -> Tensor:
        text = self.learner.text
        return self._episode_loss([self.seed, step]) + (text.loss(step) if text else 0)

    def end_epoch(self, epochs_left: int) -> None:
        @torch.no_grad()
        def probe_loss() -> float:
            losses = [self._episode_loss([self.seed, step]).item() for step in range(_PROBE_STEPS)]
            return self.team.mean(sum(losses) / _PROBE_STEPS)

        if self.learner.text:
            self.learner.text.end_epoch(epochs_left, probe_loss)

    def _episode_loss(self, seed: list[int]) -> Tensor:
        shape = (self.ways, self.settings.shots, self.settings.queries, self.settings.episodes_per_step)
        episodes = sample_episodes(self.images, *shape, seed)
        # Processes divide the queries. Each embeds the few support images, so no feature is exchanged.
        weight = self.team.weight(episodes.query.shape[1])
        places = np.arange(episodes.query.numel()).reshape(episodes.query.shape)[:, self.team.share]
        text, prompts = self._class_vectors(episodes), None
        if text is not None and self.needs.text == "prompt":
            prompts = text[:, :, None].expand(-1, -1, self.settings.shots, -1).flatten(0, 2)
        support, query = self.features(episodes, prompts, places.ravel(), seed)
        labelled = Support.of_equal_classes(support.unflatten(0, episodes.support.shape), text)
        answers = to_device(query, episodes.answers.numpy()[:, self.team.share])
        method = self.learner.method.train(torch.is_grad_enabled())
        labelled = labelled._replace(
            space=self.learner.space(self.needs), base_classes=to_device(query, episodes.classes.numpy())
        )
        return weight * method.loss(labelled, query.unflatten(0, places.shape), answers)

    def _class_vectors(self, episodes: Episodes) -> Tensor | None:
        """(episodes, ways, text width)"""
        if self.learner.text is None:
            return None
        labels, rows = episodes.classes.unique(return_inverse=True)
        vectors = self.learner.text.train()([self.images.classes[label] for label in labels.tolist()])
        return vectors[to_device(vectors, rows.numpy())]


class CachedMetatraining(Metatraining):
    """The trunk is frozen, so its output for a few views of each image is computed once."""

    def prepare(self) -> None:
        settings, network = self.settings, self.learner.network
        self.images = self.images.capped(max(settings.cached_images, settings.shots + settings.queries))
        network.backbone.requires_grad_(False)
        for weight in self.tuned_layers():
            weight.requires_grad_(True)

        embedder = Embedder(
            network, self.images, self.runtime, settings.augment, self.seed, self.needs.readout
        )
        self.cache = TrunkCache(embedder, settings.cached_views)
        self.network_pass, self.plain = network.tail, None
        if settings.tune != "tail":  # Nothing that a query passes through changes.
            everything = torch.arange(len(self.images))
            self.plain = torch.cat(
                [self.cache(everything, [None], view)[0] for view in range(settings.cached_views)]
            )

    def base_classes(self, per_class: int) -> Embedded:
        return (
            (self.images, self.cache) if self.needs.readout == "pooled" else super().base_classes(per_class)
        )

    def tuned_layers(self) -> Iterator[nn.Parameter]:
        network = self.learner.network
        layers = network.tail_layers if self.settings.tune == "tail" else network.support_tail
        return layers.parameters() if layers else iter(())

    def features(
        self, episodes: Episodes, text: Tensor | None, places: np.ndarray, seed: list[int]
    ) -> tuple[Tensor, Tensor]:
        support = self._rows(episodes.support, [*seed, 1], slice(None))
        query = self._rows(episodes.query, [*seed, 2], places)
        tail, readout = (
            self.network_pass if torch.is_grad_enabled() else self.learner.network.tail,
            self.needs.readout,
        )
        self.learner.network.eval()
        with self.runtime.autocast():
            prompted = tail(self.cache.tokens[support], text, readout)
            return prompted, tail(
                self.cache.tokens[query], None, readout
            ) if self.plain is None else self.plain[query]

    def _rows(self, indices: Tensor, seed: list[int], part: Part) -> Tensor:
        """Of the cache, for a random view of each image."""
        views = np.random.default_rng(seed).integers(self.settings.cached_views, size=indices.numel())
        return to_device(self.cache.tokens, (views * len(self.images) + indices.numpy().ravel())[part])
