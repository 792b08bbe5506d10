"""A synthetic dataset whose names compose. Each image holds its class's object and a distractor."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from episodes.cache import digest, stamp
from episodes.settings import Split
from episodes.sources.base import Record, Source

SIZE = 32
IMAGES_PER_CLASS = 120
HELD_OUT = {"val": 16, "test": 20}

Mask = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Of x and y, each from -1 to 1 across the object.

COLOURS = {
    "red": (230, 40, 40),
    "green": (40, 190, 60),
    "blue": (50, 90, 245),
    "yellow": (240, 225, 40),
    "purple": (170, 60, 220),
    "white": (240, 240, 240),
}
FORMS: dict[str, Mask] = {
    "circle": lambda x, y: x**2 + y**2 < 0.9,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) < 0.9,
    "triangle": lambda x, y: (2 * abs(x) < y + 1) & (y < 1),
    "cross": lambda x, y: (np.minimum(abs(x), abs(y)) < 0.35) & (np.maximum(abs(x), abs(y)) < 1),
    "diamond": lambda x, y: abs(x) + abs(y) < 1.05,
}
PATTERNS: dict[str, Mask] = {
    "solid": lambda x, y: np.ones_like(x, dtype=bool),
    "striped": lambda x, y: np.floor(3.5 * y) % 2 == 0,
    "checkered": lambda x, y: (np.floor(3.5 * x) + np.floor(3.5 * y)) % 2 == 0,
}


def shapes(seed: int) -> Source:
    classes = split_names(seed)

    def records() -> Iterator[Record]:
        random = np.random.RandomState(seed)
        for split, names in classes.items():
            for name, index in itertools.product(names, range(IMAGES_PER_CLASS)):
                # Distractors are base classes, so training never sees a held-out combination.
                distractor = classes["train"][random.randint(len(classes["train"]))]
                image = draw([name, distractor], _two_places(random), random)
                yield Record(f"{name} #{index}", name, split, image)

    count = sum(map(len, classes.values())) * IMAGES_PER_CLASS
    return Source("synthetic images", digest(seed, stamp([__file__])), records, count)


def split_names(seed: int) -> dict[Split, list[str]]:
    names = [" ".join(words) for words in itertools.product(COLOURS, PATTERNS, FORMS)]
    names = np.random.RandomState(seed).permutation(names).tolist()
    val, held_out = HELD_OUT["val"], sum(HELD_OUT.values())
    return {"train": names[held_out:], "val": names[:val], "test": names[val:held_out]}


def draw(names: Sequence[str], centres: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """(SIZE, SIZE, 3) uint8 pixels, with each named object at its centre (x, y)."""
    rows, columns = np.mgrid[:SIZE, :SIZE] + 0.5
    image = np.full((SIZE, SIZE, 3), random.uniform(10, 60))
    for name, (centre_x, centre_y) in zip(names, centres, strict=True):
        colour, pattern, form = name.split()
        radius = random.uniform(6.5, 7.5)
        x, y = (columns - centre_x) / radius, (rows - centre_y) / radius
        ink = np.array(COLOURS[colour]) * random.uniform(0.85, 1)
        inside = FORMS[form](x, y)
        image[inside] = 0.4 * ink
        image[inside & PATTERNS[pattern](x, y)] = ink
    return (image + random.normal(0, 5, image.shape)).clip(0, 255).astype(np.uint8)


def _two_places(random: np.random.RandomState) -> np.ndarray:
    quadrants = np.array([[1, 1], [1, 3], [3, 1], [3, 3]]) * SIZE / 4
    return quadrants[random.permutation(4)[:2]] + random.uniform(-1, 1, (2, 2))
