"""Meta-training: a method's loss on episodes of the base classes."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from episodes.augment.draws import BatchDraws, Seed, to_device
from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.loader import Loader, Part
from episodes.sampler import Episodes
from fewshot_sp.config.training import MetatrainSettings
from fewshot_sp.features import Embedder, TrunkCache
from fewshot_sp.heads import Support
from fewshot_sp.methods.alignment import Embedded
from fewshot_sp.methods.learner import Learner
from fewshot_sp.runtime import Runtime
from fewshot_sp.text.source import FixedText
from fewshot_sp.training.episode_draws import EpisodeDraws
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
        ways = min(settings.ways, len(images.classes))
        self.images_per_step = settings.episodes_per_step * ways * (settings.most_shots + settings.queries)
        self.steps_per_epoch = settings.steps_per_epoch or max(1, len(images) // self.images_per_step)
        self.to(runtime.device)
        self.prepare()
        self.episodes = EpisodeDraws(self.images, settings, self.clock.device)
        self.fixed_text = (
            learner.class_vectors(images.classes) if isinstance(learner.text, FixedText) else None
        )

    def prepare(self) -> None:
        self.loader = Loader(self.images, self.learner.network.preprocessing, self.runtime.device)
        self.network_pass, self.clock = self.learner.network.episode, self.clock.to(self.loader.index_device)

    @property
    def is_replayable(self) -> bool:
        """Text that learns is tokenised on the host."""
        return super().is_replayable and (self.learner.text is None or self.fixed_text is not None)

    def tuned_layers(self) -> Iterator[nn.Parameter]:
        return self.learner.network.backbone.parameters()

    def features(
        self, episodes: Episodes, text: Tensor | None, places: Tensor, seed: Seed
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
        tail_lr = settings.tail_lr if settings.tune == "tail" else None
        groups = [
            ([weight for name, weight in named if not name.startswith("channel.mlp")], settings.lr),
            (
                [weight for name, weight in named if name.startswith("channel.mlp")],
                settings.channel_lr or settings.backbone_lr,
            ),
            (list(self.tuned_layers()), tail_lr or settings.backbone_lr),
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
        return super().forward(step) + (text.loss(step) if text else 0)

    def end_epoch(self, epochs_left: int) -> None:
        @torch.no_grad()
        def probe_loss() -> float:
            total = 0.0
            for step in range(_PROBE_STEPS):
                self.seek(step)
                total += self.loss().item()
            return self.team.mean(total / _PROBE_STEPS)

        if self.learner.text:
            self.learner.text.end_epoch(epochs_left, probe_loss)

    def loss(self) -> Tensor:
        seed, share = (self.seed, self.clock), self.team.share
        episodes, labels = self.episodes(seed)
        # Processes divide the queries. Each embeds the few support images, so no feature is exchanged.
        weight = self.team.weight(episodes.query.shape[1])
        places = torch.arange(episodes.query.numel(), device=labels.device).view_as(episodes.query)[:, share]
        text, prompts = self._class_vectors(episodes), None
        if text is not None and self.needs.text == "prompt":
            prompts = self._noisy(text.flatten(0, 1), [*seed, 3]).repeat_interleave(
                episodes.support.shape[2], 0
            )
        features, query = self.features(episodes, prompts, places.flatten(), seed)
        support = Support.of_equal_classes(features.unflatten(0, episodes.support.shape), text)._replace(
            labels=to_device(query, labels),
            space=self.learner.space(self.needs, self.runtime.precision),
            base_classes=to_device(query, episodes.classes),
        )
        method = self.learner.method.train(torch.is_grad_enabled())
        answers = to_device(query, episodes.answers[:, share])
        return weight * method.loss(support, query.unflatten(0, places.shape), answers)

    def _noisy(self, text: Tensor, seed: Seed) -> Tensor:
        """So that the prompt cannot learn the few base names by heart. `text` is (classes, width)."""
        if not self.settings.text_noise:
            return text
        noise = to_device(text, BatchDraws(len(text), seed, self.clock.device)(text.shape[1]) - 0.5)
        return text + self.settings.text_noise * text.norm(dim=1, keepdim=True) * F.normalize(noise)

    def _class_vectors(self, episodes: Episodes) -> Tensor | None:
        """(episodes, ways, text width)"""
        if self.fixed_text is not None:
            return self.fixed_text[to_device(self.fixed_text, episodes.classes)]
        if self.learner.text is None:
            return None
        labels, rows = episodes.classes.unique(return_inverse=True)
        vectors = self.learner.text.train()([self.images.classes[label] for label in labels.tolist()])
        return vectors[to_device(vectors, rows)]


class CachedMetatraining(Metatraining):
    """The trunk is frozen, so its output for a few views of each image is computed once."""

    def prepare(self) -> None:
        settings, network = self.settings, self.learner.network
        self.images = self.images.capped(max(settings.cached_images, settings.most_shots + settings.queries))
        network.backbone.requires_grad_(False)
        for weight in self.tuned_layers():
            weight.requires_grad_(True)

        embedder = Embedder(
            network, self.images, self.runtime, settings.augment, self.seed, self.needs.readout
        )
        self.cache = TrunkCache(embedder, settings.cached_views)
        self.network_pass, self.plain, self.images_per_step = network.tail, None, 0
        if self.runtime.device.type != "mps":  # It has no float64 to draw with.
            self.clock = self.clock.to(self.runtime.device)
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
        self, episodes: Episodes, text: Tensor | None, places: Tensor, seed: Seed
    ) -> tuple[Tensor, Tensor]:
        network, readout = self.learner.network.eval(), self.needs.readout
        support, query = (
            self._rows(episodes.support, [*seed, 1]),
            self._rows(episodes.query, [*seed, 2], places),
        )
        tail = self.network_pass if torch.is_grad_enabled() else network.tail
        with self.runtime.autocast():
            plain = tail(self.cache.tokens[query], None, readout) if self.plain is None else self.plain[query]
            return tail(self.cache.tokens[support], text, readout), plain

    def _rows(self, indices: Tensor, seed: Seed, part: Part = slice(None)) -> Tensor:
        """Of the cache, for a random view of each image."""
        views = BatchDraws(indices.numel(), seed, indices.device)(1)[:, 0] * self.settings.cached_views
        return to_device(self.cache.tokens, (views.long() * len(self.images) + indices.flatten())[part])
