"""Fitting the aligned head for a trained model, on its base and validation classes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from episodes.dataset import Dataset
from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.sampler import sample_episodes
from fewshot_sp.evaluation.features import Embedder, FeatureCache, prompts_for
from fewshot_sp.evaluation.scoring import Embed, FeatureTable
from fewshot_sp.heads import EpisodeFeatures
from fewshot_sp.heads.aligned import PARTS, AlignedHead, BaseClasses, fit_aligned
from fewshot_sp.learner import Learner
from fewshot_sp.runtime import Runtime

Embedded = tuple[ImageSet, Embed]

_SHOTS = (1, 2, 3, 5, 10, 20)
_QUERIES = 10
_EPISODES = 400
_SEED = [0, 2]


def align(learner: Learner, base: Embedded, validation: Embedded, used: Sequence[str] = PARTS) -> AlignedHead:
    base_images, embed_base = base
    [plain] = embed_base(torch.arange(len(base_images)), [None], 0).cpu()
    labels, base_text = torch.from_numpy(base_images.labels), learner.class_vectors(base_images.classes)
    classes = BaseClasses(plain, labels, None if base_text is None else base_text.cpu())

    images, embed = validation
    indices, text = torch.arange(len(images)), learner.class_vectors(images.classes)
    features = embed(indices, prompts_for(text), 0).cpu().unsqueeze(2)
    table = FeatureTable(indices, features[0], features[-1], None if text is None else text.cpu())
    fewest, ways = int(images.counts.min()), min(5, len(images.classes))

    def episodes(shots: int) -> tuple[EpisodeFeatures, Tensor]:
        drawn = sample_episodes(images, ways, shots, min(_QUERIES, fewest - shots), _EPISODES, _SEED)
        return table.gather(drawn), drawn.answers

    return fit_aligned(classes, episodes, [shots for shots in _SHOTS if shots < fewest], used)


def align_on(
    learner: Learner, dataset: Dataset, runtime: Runtime, used: Sequence[str] = PARTS
) -> AlignedHead:
    """For a model whose training kept no features."""
    if min(len(dataset.splits[split].classes) for split in ("train", "val")) < 2:
        raise UserError(f"This head needs base and validation classes, which {dataset.title} lacks.")
    dataset.check({"train": 1, "val": 2})
    config = learner.config
    base = dataset.splits["train"].capped(config.metatrain.cached_images)
    val = dataset.splits["val"].capped(config.validation.images_per_class)
    bases, vals = (
        (images, FeatureCache(Embedder(learner.network, images, runtime))) for images in (base, val)
    )
    return align(learner, bases, vals, used)
