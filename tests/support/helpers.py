"""Test data and small conveniences."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from episodes.dataset import open_dataset
from episodes.settings import DataSettings

SHARED = Path(__file__).parents[3] / "shared"
PARITY_FILES = Path(__file__).with_name("parity")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DINO = "facebook/dinov2-small"
RESNET = "timm/resnet18.a1_in1k"
FSP = Path(sys.executable).with_name("fsp")

# A whole stage in about a second.
QUICK = {
    "pretrain.epochs": 2,
    "pretrain.batch_size": 32,
    "metatrain.epochs": 2,
    "metatrain.steps_per_epoch": 3,
    "metatrain.ways": 5,
    "metatrain.queries": 3,
    "validation.episodes": 20,
    "validation.queries": 3,
    "test.episodes": 30,
    "test.queries": 3,
}


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def shared(name):
    if not (SHARED / name).exists():
        unavailable(f"{SHARED / name} is absent")
    return SHARED / name


def noise(seed, height=32, width=32):
    return np.random.RandomState(seed).randint(0, 256, (height, width, 3), dtype=np.uint8)


def png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def write_folders(root, classes, count=3, first_seed=0):
    """Class folders of distinct noise images."""
    for number, name in enumerate(classes):
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            (root / name / f"{index}.png").write_bytes(png(noise([first_seed, number, index])))
    return root


def opened(path, all_test=False, **settings):
    return open_dataset(DataSettings(path=str(path), **settings), all_test=all_test)


def counts(dataset):
    return {
        image_class.id: int(count)
        for images in dataset.splits.values()
        for image_class, count in zip(images.classes, images.counts, strict=True)
    }


def options(settings):
    return ["--set", *(f"{key}={json.dumps(value)}" for key, value in settings.items())]


def installed_fsp(*arguments, cwd=None):
    return subprocess.run([FSP, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)


def weights(run, stage):
    return load_file(run / stage / "weights.safetensors")


def changed(first, second):
    return {key for key in first if not torch.equal(first[key], second[key])}
