"""Episodes, features and results as a `.npz` of plain arrays, for and from other code."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from episodes.errors import UserError, require_suffix
from episodes.files import arrays_in, write_arrays
from episodes.image_set import ImageSet
from episodes.outputs import claim_output
from episodes.sampler import Episodes
from fewshot_sp.heads.scoring import FeatureTable, accuracies


def claim_arrays(path: str | Path, inputs: list[str | Path]) -> Path:
    def is_saved_test(file: Path) -> bool:
        with np.load(file) as arrays:
            return {"logits", "accuracies", "data_fingerprint"} <= arrays.keys()

    require_suffix(path, "--save", ".npz")
    return claim_output(path, is_saved_test, "saved test", inputs)


def save_arrays(
    path: Path, images: ImageSet, episodes: Episodes, table: FeatureTable, logits: Tensor
) -> None:
    tensors = {
        **episodes.tensors(),
        "indices": table.indices,
        "features": table.plain[:, 0],
        "logits": logits,
        "accuracies": accuracies(logits, episodes),
    }
    if table.text is not None:
        tensors |= {"prompted_features": table.prompted[:, 0], "text": table.text}
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    arrays["origins"] = np.array([images.origin(index) for index in range(len(images))])
    arrays["labels"], arrays["names"] = images.labels, np.array([entry.id for entry in images.classes])
    arrays["data_fingerprint"] = np.array(images.fingerprint)
    write_arrays(path, **arrays)


def load_episodes(path: Path, images: ImageSet) -> Episodes:
    """From `support` (episodes, ways, shots) and `query` (episodes, n). The labels come from the data."""
    support, query = (array.long() for array in _read(path, images, "support", "query"))
    if support.ndim != 3 or query.ndim != 2 or len(support) != len(query) or len(query) < 2:
        raise UserError(
            f"{path} needs `support` (episodes, ways, shots) and `query` (episodes, n), 2 episodes or more."
        )
    drawn = torch.cat([support.flatten(1), query], dim=1).sort(dim=1).values
    if drawn.min() < 0 or drawn.max() >= len(images) or (drawn.diff(dim=1) == 0).any():
        raise UserError(
            f"An episode in {path} repeats an image, or has an index outside 0 to {len(images) - 1}."
        )
    labels = torch.from_numpy(images.labels)
    classes = labels[support[..., 0]]
    matches = labels[query][..., None] == classes[:, None]
    if (labels[support] != classes[..., None]).any() or (matches.sum(dim=2) != 1).any():
        raise UserError(f"In {path}, each way must hold one class, and each query must belong to one way.")
    return Episodes(classes, support, query, matches.int().argmax(dim=2))


def load_features(path: Path, images: ImageSet, *drawn: Tensor) -> FeatureTable:
    """From `indices` (n) and `features` (n, width), which must cover the indices `drawn`."""
    indices, features = _read(path, images, "indices", "features")
    if features.ndim != 2 or indices.shape != features.shape[:1] or not features.isfinite().all():
        raise UserError(f"{path} needs `indices` (n) and finite `features` (n, width).")
    if not all(torch.isin(needed, indices).all() for needed in drawn):
        raise UserError(f"{path} lacks the features of some images that the episodes draw.")
    indices, order = indices.long().sort()
    plain = features[order].float()[:, None]
    return FeatureTable(indices, plain, plain, None)


def _read(path: Path, images: ImageSet, *names: str) -> list[Tensor]:
    with arrays_in(path, " and ".join(f"`{name}`" for name in names)) as file:
        if str(file.get("data_fingerprint", images.fingerprint)) != images.fingerprint:
            raise UserError(f"{path} was made for other images than this split's.")
        return [torch.from_numpy(file[name]) for name in names]
