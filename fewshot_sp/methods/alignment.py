"""Fitting a trained model's base statistics, on its base and validation classes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.sampler import sample_episodes
from fewshot_sp.config import Config
from fewshot_sp.features import Embed, Embedder, FeatureCache
from fewshot_sp.heads import Support
from fewshot_sp.heads.aligned import Aligned
from fewshot_sp.heads.base_statistics import PARTS, BaseClasses, BaseStatistics, fit_statistics
from fewshot_sp.heads.scoring import FeatureTable
from fewshot_sp.methods.learner import Learner
from fewshot_sp.runs.seen import Seen
from fewshot_sp.runs.weights import Weights
from fewshot_sp.runtime import Runtime

Embedded = tuple[ImageSet, Embed]

_SHOTS = (1, 2, 3, 5, 10, 20)
_QUERIES = 10
_EPISODES = 400
_SEED = [0, 2]


def align(
    learner: Learner, base: Embedded, validation: Embedded, used: Sequence[str] = PARTS
) -> BaseStatistics:
    """`base` and `validation` are each some images with what embeds them. `used` are the parts to blend."""

    def on_cpu(images: ImageSet, embed: Embed, prompted: bool) -> FeatureTable:
        indices, text = torch.arange(len(images)), learner.class_vectors(images.classes)
        needs = learner.needs(Aligned()) if prompted else Aligned.needs._replace(text="vectors")
        table = FeatureTable.of(embed, indices, indices, text, needs, learner.space(needs))
        return FeatureTable(
            indices, table.plain.cpu(), table.prompted.cpu(), None if text is None else text.cpu()
        )

    known, table, images = on_cpu(*base, prompted=False), on_cpu(*validation, prompted=True), validation[0]
    classes = BaseClasses(known.plain[:, 0], torch.from_numpy(base[0].labels), known.text)
    fewest, ways = int(images.counts.min()), min(5, len(images.classes))

    def episodes(shots: int) -> tuple[Support, Tensor, Tensor]:
        drawn = sample_episodes(images, ways, shots, min(_QUERIES, fewest - shots), _EPISODES, _SEED)
        return *table.gather(drawn), drawn.answers

    return fit_statistics(classes, episodes, [shots for shots in _SHOTS if shots < fewest], used)


def align_on(
    learner: Learner, dataset: Dataset, config: Config, runtime: Runtime, used: Sequence[str] = PARTS
) -> None:
    """Gives statistics to a model whose training kept none. It has then seen those classes."""
    if min(len(dataset.splits[split].classes) for split in ("train", "val")) < 2:
        raise UserError(f"This head needs base and validation classes, which {dataset.title} lacks.")
    dataset.check({"train": 1, "val": 2})
    splits = (
        dataset.splits["train"].capped(config.metatrain.cached_images),
        dataset.splits["val"].capped(config.validation.images_per_class),
    )
    base, val = ((images, FeatureCache(Embedder(learner.network, images, runtime))) for images in splits)
    learner.head = align(learner, base, val, used).to(runtime.device)
    learner.seen |= Seen.of_dataset(dataset)


def require_statistics(
    learner: Learner, weights: Weights, config: Config, runtime: Runtime, dataset: Dataset | None = None
) -> None:
    """Those that training saved, or else ones fitted now on `dataset`, by default the run's own."""
    if learner.head is None:
        if dataset is None and weights.stage is None:
            raise UserError("This head needs the base classes of a run. Name a --run, or another --head.")
        dataset = dataset or open_dataset(weights.stage.config().data)  # type: ignore[union-attr]
        align_on(learner, dataset, config, runtime)
