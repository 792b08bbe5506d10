"""Images and text vectors for any class names. Both follow from a class's look, so names help to classify."""

import zlib

import numpy as np
from PIL import Image

TRAITS = 12


def _random(*seed):
    return np.random.RandomState(zlib.crc32(repr(seed).encode()))


def _look(name):
    return _random(name).randn(TRAITS)


def picture(name, index, size=(32, 32)):
    """Soft patches of colour, the same on the left and the right, under clutter and grain."""
    random = _random(name, index)
    traits = (_look(name) + 0.6 * random.randn(TRAITS)).reshape(2, 2, 3)
    patches = np.concatenate([traits, traits[:, ::-1]], axis=1).repeat(4, axis=0).repeat(2, axis=1)
    coarse = (128 + 40 * patches + 20 * random.randn(8, 8, 3)).clip(8, 247).astype(np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR))
    return Image.fromarray((smooth + random.randint(-8, 9, smooth.shape)).astype(np.uint8))


def write_thumbnails(root, names, count):
    for name in names:
        (root / name).mkdir(parents=True)
        for index in range(count):
            picture(name, index).save(root / name / f"{name}_{index}.png")
    return root


def write_photos(root, names, count):
    """JPEGs of mixed sizes."""
    for name in names:
        (root / name).mkdir(parents=True)
        for index in range(count):
            size = tuple(_random(name, index, "size").randint(120, 300, 2))
            picture(name, index, size).save(root / name / f"image_{index + 1:04}.jpg", quality=85)
    return root


def write_text_vectors(path, names, width=512):
    """Unit vectors that share one large direction, as CLIP's do."""
    random = _random("text")
    looks = np.stack([_look(name) for name in names]) @ random.randn(TRAITS, width) / TRAITS**0.5
    vectors = 2 * random.randn(width) + looks + 0.2 * random.randn(len(names), width)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.savez(path, names=np.array(names), features=vectors.astype(np.float32))
    return path
