"""A model with its head and the unseen classes that it may be scored on. Tests and figures start here."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError, some
from episodes.image_set import ImageSet
from episodes.sampler import Episodes, derangement, sample_episodes
from fewshot_sp.config import TestSettings
from fewshot_sp.evaluation.features import Embedder, FeatureCache
from fewshot_sp.evaluation.scoring import FeatureTable
from fewshot_sp.evaluation.subject import Subject
from fewshot_sp.heads import Head
from fewshot_sp.heads.choice import CLASSIFIERS, FITTED, choose_head
from fewshot_sp.learner import Learner
from fewshot_sp.runtime import Runtime
from fewshot_sp.seen import Role, already_seen

log = logging.getLogger(__name__)

_PUBLISHED_VIEWS = 10


@dataclass(frozen=True)
class Trial:
    """A model, ready to meet the classes that it has not seen."""

    subject: Subject
    learner: Learner
    runtime: Runtime
    images: ImageSet
    title: str  # What its results may be reported under.
    head_name: str
    head: Head

    @classmethod
    def prepare(
        cls,
        subject: Subject,
        dataset: Dataset | None = None,
        device: str = "auto",
        draws_episodes: bool = True,
        other_features: bool = False,
    ) -> "Trial":
        config, test = subject.config, subject.config.test
        runtime = Runtime.choose(device, config.precision)
        dataset = dataset or open_dataset(config.data, all_test=test.split == "test")
        if draws_episodes:
            dataset.check({test.split: config.test_shots + test.queries})
        learner = subject.learner(dataset).to(runtime.device)
        name = _head_name(subject, learner, other_features)
        head = choose_head(
            name,
            test.transductive,
            test.names == "only",
            lambda: subject.fitted_head(learner, dataset, runtime),
        )
        return cls(subject, learner, runtime, *_unseen(dataset, test, learner), name, head)

    @classmethod
    def of_run(
        cls, run: str | Path, settings: Mapping[str, Any] | None, device: str, draws_episodes: bool = True
    ) -> "Trial":
        return cls.prepare(Subject.find(run, None, None, settings or {}), None, device, draws_episodes)

    def description(self, episodes: Episodes) -> str:
        _, ways, shots = episodes.support.shape
        return f"{self.title}, {self.test.split} classes, {ways}-way {shots}-shot"

    @property
    def test(self) -> TestSettings:
        return self.subject.config.test

    def episodes(self) -> Episodes:
        test, shots = self.test, self.subject.config.test_shots
        return sample_episodes(
            self.images, test.ways, shots, test.queries, test.episodes, test.seed, test.imbalance
        )

    def features(self, episodes: Episodes, views: int | None = None) -> FeatureTable:
        test, team = self.test, self.runtime.team
        embed = FeatureCache(
            Embedder(self.learner.network, self.images, self.runtime, test.augment, test.seed)
        )
        team.agree(
            embed.key, "The processes see different images or weights. Give all the same command and files."
        )
        views = views or test.views or (_PUBLISHED_VIEWS if self.head_name == "logistic" else 1)
        text = _text(self.learner, self.images, test)
        return FeatureTable.of(embed, episodes, text, views, plain_views=self.head_name not in CLASSIFIERS)


def _head_name(subject: Subject, learner: Learner, other_features: bool) -> str:
    config, name = subject.config, subject.config.test.head
    if name and ":" in name and subject.given.get("test.head") != name:
        raise UserError(f"A config file may not name code to run. Pass --head {name} yourself.")
    if other_features and name in FITTED:
        raise UserError(f"--head {name} is fitted to the model's own features, so it cannot take others.")
    if name:
        return name
    if not other_features and (learner.head or config.test.names == "only"):
        return "aligned"
    if config.test.transductive:
        return "prototype"
    if config.metatrain.metric == "euclidean":
        return "euclidean"
    return "prototype" if config.test_shots == 1 else "logistic"  # The published protocol.


def _unseen(dataset: Dataset, test: TestSettings, learner: Learner) -> tuple[ImageSet, str]:
    """The split less the classes that the model knows, and the title that this may be reported under."""
    images = dataset.splits[test.split]
    # Validation classes are there to be selected on, and results on them say so.
    roles: list[Role] = ["trained", "selected"] if test.split == "test" else ["trained"]
    seen = already_seen(images, learner.seen, roles)
    remaining = len(images.classes) - len(seen)
    known = f" The model was trained or selected on {len(seen)} more: {some(seen)}." if seen else ""
    if remaining < test.ways:
        raise UserError(
            f"--ways {test.ways} needs that many unseen classes, and the {test.split} split of "
            f"{dataset.title} has {remaining}.{known}"
        )
    if not seen:
        return images, dataset.title
    log.warning("Scoring %d unseen classes.%s", remaining, known)
    return images.without(seen), f"{dataset.title} (the {remaining} unseen of {len(images.classes)} classes)"


def _text(learner: Learner, images: ImageSet, test: TestSettings) -> Tensor | None:
    if test.names in ("shuffled", "only") and learner.text is None:
        raise UserError(f"--names {test.names} needs a model that uses text. Run `fsp metatrain` first.")
    text = None if test.names == "none" else learner.class_vectors(images.classes)
    return text[derangement(len(text), test.seed)] if text is not None and test.names == "shuffled" else text
