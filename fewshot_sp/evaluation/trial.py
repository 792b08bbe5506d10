"""A model with its head and the unseen classes that it may be scored on. Tests and figures start here."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.sampler import Episodes, derangement, episode_batches, variable_batches
from fewshot_sp.config import Config
from fewshot_sp.config.files import flatten
from fewshot_sp.config.registries import BACKBONES
from fewshot_sp.config.schema import TestSettings
from fewshot_sp.evaluation.unseen import Unseen, unseen, with_recorded_names
from fewshot_sp.features import Embedder, FeatureCache
from fewshot_sp.heads import Classify, Head, Needs, Support
from fewshot_sp.heads.scoring import FeatureTable
from fewshot_sp.heads.transductive import Transductive
from fewshot_sp.methods.alignment import require_statistics
from fewshot_sp.methods.learner import Learner, load_learner
from fewshot_sp.runs import DEFAULT_RUN, Run
from fewshot_sp.runs.weights import Weights, find_weights
from fewshot_sp.runtime import Runtime


@dataclass(frozen=True)
class Trial:
    weights: Weights
    learner: Learner
    runtime: Runtime
    test: TestSettings  # With its shots and its head filled in.
    dataset: Dataset
    unseen: Unseen
    head: Head

    @classmethod
    def prepare(
        cls,
        run: str | Path | None,
        settings: Mapping[str, Any] | None = None,
        device: str = "auto",
        *,
        config: str | Path | None = None,
        dataset: Dataset | None = None,
        draws_episodes: bool = True,
        other_features: bool = False,
    ) -> "Trial":
        """`run` is anything that `find_weights` takes. The other arguments are `evaluate`'s."""
        given = flatten(settings or {})
        weights = find_weights(run or _default_run(given), config, given)
        resolved = weights.config(config, given)
        test, shots = resolved.test, resolved.test_shots
        if (test.max_ways or test.ways) < test.ways or (test.max_shots or shots) < shots:
            raise UserError("test.max_ways and test.max_shots cannot be less than test.ways and test.shots.")
        runtime = Runtime.choose(device, resolved.precision)
        is_recorded = weights.stage is None or weights.stage.config().data == resolved.data
        is_own_data = is_recorded and dataset is None
        dataset = dataset or open_dataset(resolved.data, all_test=test.split == "test")
        dataset.check({test.split: (test.max_shots or shots) + test.queries if draws_episodes else 1})

        learner = load_learner(weights, resolved, dataset.splits[test.split].classes)
        learner.to(runtime.device).requires_grad_(False)
        test = test.model_copy(update={"shots": shots, "head": _head_name(resolved, learner, other_features)})
        head = _head(learner, test, other_features)
        if head.needs.base_statistics:
            require_statistics(learner, weights, resolved, runtime, dataset if is_recorded else None)
        seen = learner.seen if is_own_data else learner.seen | weights.seen_anywhere()
        scored = unseen(dataset, test, seen, weights.trained_on)
        if weights.stage and learner.text and not resolved.data.class_names:
            scored = scored._replace(images=with_recorded_names(scored.images, weights.stage))
        return cls(weights, learner, runtime, test, dataset, scored, head)

    @property
    def images(self) -> ImageSet:
        return self.unseen.images

    @property
    def title(self) -> str:
        return self.unseen.title

    @property
    def needs(self) -> Needs:
        return self.learner.needs(self.head, self.test.views)

    @property
    def classes_scored(self) -> str:
        """`all` where the data has no split of its own, or else the split's name."""
        is_whole = len(self.dataset.splits[self.test.split].classes) == len(self.dataset.classes)
        return "all" if is_whole else self.test.split

    def description(self, episodes: Episodes) -> str:
        _, ways, shots = episodes.support.shape
        return f"{self.title}, {self.classes_scored} classes, {ways}-way {shots}-shot"

    def batches(self, size: int | None = None) -> Iterator[Episodes]:
        """The test's episodes, some at a time, so that memory does not grow with their number."""
        test = self.test
        assert test.shots
        draws = (test.queries, test.episodes, test.seed, test.imbalance, size)
        if not (test.max_ways or test.max_shots):
            return episode_batches(self.images, test.ways, test.shots, *draws)
        ways = range(test.ways, (test.max_ways or test.ways) + 1)
        return variable_batches(
            self.images, ways, range(test.shots, (test.max_shots or test.shots) + 1), *draws
        )

    @functools.cached_property
    def text(self) -> Tensor | None:
        """(classes, text width), as `test.names` has it."""
        names = self.test.names
        text = (
            None
            if names == "none"
            else self.learner.class_vectors(self.images.classes, self.needs, self.runtime.precision)
        )
        if text is None and names in ("shuffled", "only"):
            raise UserError(f"--names {names} needs a model that uses text. Run `fsp metatrain` first.")
        return (
            text[derangement(len(text), self.test.seed)] if text is not None and names == "shuffled" else text
        )

    def features(self, support: Tensor, query: Tensor, needs: Needs | None = None) -> FeatureTable:
        """Of the images with those indices, as the head or else `needs` asks."""
        test, needs = self.test, needs or self.needs
        embedder = Embedder(
            self.learner.network, self.images, self.runtime, test.augment, test.seed, needs.readout
        )
        embed = FeatureCache(embedder)
        self.runtime.team.agree(
            (embed.key, self.images.fingerprint),
            "The processes see different images or weights. Give all the same command and files.",
        )
        space = self.learner.space(needs, self.runtime.precision)
        return FeatureTable.of(embed, support, query, self.text, needs, space)


class _NamesOnly(Head):
    """The control in which a head is shown no example."""

    def __init__(self, head: Head) -> None:
        if head.needs.examples:
            raise UserError(
                "--names only needs a head that can do without examples: aligned or names, alone."
            )
        self.head, self.needs = head, head.needs

    def fit(self, support: Support) -> Classify:
        return self.head.fit(support.without_examples())


def _default_run(given: Mapping[str, Any]) -> str | None:
    """None where --backbone names weights of its own, and is not only allowing the default run's plug-in."""
    backbone = given.get("model.backbone")
    if backbone in (None, *BACKBONES):
        return DEFAULT_RUN
    stages = Run(DEFAULT_RUN).stages if backbone in BACKBONES else []
    return DEFAULT_RUN if stages and stages[-1].config().model.backbone == backbone else None


def _head_name(config: Config, learner: Learner, other_features: bool) -> str:
    test, shots = config.test, config.test.max_shots or config.test_shots
    if test.head:
        return test.head
    if other_features:  # The model's own statistics and weights do not suit them.
        published = "prototype" if shots == 1 or test.transductive else "logistic"
        return "euclidean" if learner.method.default_head(1, False) == "euclidean" else published
    name = learner.default_head(shots)
    if test.names == "only" and name != "names":
        return "aligned"
    return "prototype" if test.transductive and name != "aligned" else name


def _head(learner: Learner, test: TestSettings, other_features: bool) -> Head:
    assert test.head
    head = learner.named_head(test.head)
    if other_features and (head.needs.base_statistics or head is learner.method):
        raise UserError(
            f"--head {test.head} is fitted to the model's own features, so it cannot take others."
        )
    head = Transductive(head, test.transductive) if test.transductive else head
    return _NamesOnly(head) if test.names == "only" else head
