"""A `.npz` file of text vectors: `names` (n) and `features` (n × width)."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from episodes.errors import UserError, some
from episodes.files import arrays_in, write_arrays
from episodes.names import ImageClass, canonical

Vectors = dict[str, np.ndarray]


def read_vectors(path: Path) -> Vectors:
    with arrays_in(path, "`names` and `features`") as file:
        names, features = file["names"].astype(str), file["features"].astype(np.float32)
    if features.ndim != 2 or names.shape != features.shape[:1]:
        raise UserError(f"{path} has names of shape {names.shape} and features of shape {features.shape}.")
    vectors = dict(zip(names.tolist(), features, strict=True))
    _refuse_conflicts(path, names.tolist(), features)
    return vectors


def write_vectors(path: Path, vectors: Mapping[str, np.ndarray]) -> None:
    write_arrays(path, names=np.array(list(vectors)), features=np.stack(list(vectors.values())))


def look_up(path: Path, classes: Sequence[ImageClass]) -> np.ndarray:
    """Each class's vector, found by its name or else its label, in any spelling."""
    exact = read_vectors(path)
    vectors = {canonical(name): vector for name, vector in exact.items()} | exact

    def find(image_class: ImageClass) -> np.ndarray | None:
        given = (image_class.name, image_class.id)
        return next(
            (vectors[key] for key in (*given, *map(canonical, given)) if key and key in vectors), None
        )

    if missing := [image_class for image_class in classes if find(image_class) is None]:
        raise UserError(f"{path} has no vector for these classes: {some(missing, 20)}.")
    return np.array(list(map(find, classes)))


def _refuse_conflicts(path: Path, names: list[str], features: np.ndarray) -> None:
    first: Vectors = {}
    for name, vector in zip(names, features, strict=True):
        if not np.array_equal(first.setdefault(name, vector), vector, equal_nan=True):
            raise UserError(f'{path} has two different vectors for "{name}". Keep one.')
