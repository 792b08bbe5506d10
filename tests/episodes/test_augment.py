import numpy as np
import pytest
import torch
from helpers import opened
from PIL import Image, ImageEnhance, ImageOps
from torchvision import transforms

from episodes.augment import augment_crops
from episodes.augment.crops import random_boxes, resize_boxes
from episodes.augment.draws import BatchDraws
from episodes.augment.geometry import quarter_turns
from episodes.augment.randaugment import POOL
from episodes.loader import Loader
from episodes.settings import Augmentation, Preprocessing

CPU = torch.device("cpu")
EVERYTHING = Augmentation(min_crop_area=0.08, shift=0.1, jitter=0.4, flip=True, randaugment=2, cutout=0.5)


def affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix)


PILLOW = {
    "identity": lambda image, level: image,
    "autocontrast": lambda image, level: ImageOps.autocontrast(image),
    "equalize": lambda image, level: ImageOps.equalize(image),
    "brightness": lambda image, level: ImageEnhance.Brightness(image).enhance(0.05 + 0.9 * abs(level)),
    "contrast": lambda image, level: ImageEnhance.Contrast(image).enhance(0.05 + 0.9 * abs(level)),
    "saturation": lambda image, level: ImageEnhance.Color(image).enhance(0.05 + 0.9 * abs(level)),
    "sharpness": lambda image, level: ImageEnhance.Sharpness(image).enhance(0.05 + 0.9 * abs(level)),
    "posterize": lambda image, level: ImageOps.posterize(image, 4 + int(4 * abs(level))),
    "solarize": lambda image, level: ImageOps.solarize(image, 256 - int(256 * abs(level))),
    "rotate": lambda image, level: image.rotate(30 * level),
    "shear_x": lambda image, level: affine(image, 1, 0.3 * level, 0, 0, 1, 0),
    "shear_y": lambda image, level: affine(image, 1, 0, 0, 0.3 * level, 1, 0),
    "translate_x": lambda image, level: affine(image, 1, 0, int(0.3 * level * 32), 0, 1, 0),
    "translate_y": lambda image, level: affine(image, 1, 0, 0, 0, 1, int(0.3 * level * 32)),
}


@pytest.fixture(scope="module")
def photos(cifar_fs):
    return [cifar_fs.splits["train"].image(index) for index in (0, 100, 200)]


def as_batch(images):
    return torch.stack([transforms.functional.to_tensor(image) for image in images])


@pytest.mark.parametrize("name", POOL)
def test_each_operation_equals_pillows_with_a_level_for_each_image(photos, name):
    levels = torch.tensor([0.1, -0.5, 0.9], dtype=torch.float64)
    expected = as_batch(map(PILLOW[name], photos, levels.tolist()))
    wrong = (POOL[name](as_batch(photos), levels) - expected).abs() > 2.5 / 255
    assert wrong.float().mean() < 0.005


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [12, 32, 224])
def test_resizing_equals_pillows(photos, size, interpolation):
    boxes = np.array([[0, 0, 1, 1], [0.1, 0.2, 0.9, 0.7], [0.5, 0.05, 0.8, 0.45]])
    resample = Image.Resampling[interpolation.upper()]
    expected = as_batch(
        p.resize((size, size), resample, tuple(32 * b)) for p, b in zip(photos, boxes, strict=True)
    )
    pixels = torch.from_numpy(np.stack(photos))
    error = (
        resize_boxes(pixels, boxes, Preprocessing(size=size, interpolation=interpolation)) - expected
    ).abs()
    assert error.quantile(0.999) < 1.5 / 255


@pytest.mark.parametrize("size", [(300, 300), (200, 500)])
def test_random_crops_are_distributed_as_torchvisions(size):
    torch.manual_seed(0)
    blank = torch.empty(1, *size)
    theirs = np.array(
        [transforms.RandomResizedCrop.get_params(blank, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    )
    left, top, right, bottom = random_boxes(np.tile(size, (3000, 1)), 0.08, BatchDraws(3000, [0])).T
    ours = np.stack([top, left, bottom - top, right - left], axis=1) * (size * 2)
    assert (
        abs(np.quantile(ours, [0.1, 0.5, 0.9], axis=0) - np.quantile(theirs, [0.1, 0.5, 0.9], axis=0)).max()
        < 15
    )


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ({"flip": True}, 2),
        ({"shift": 0.1}, 25),
        ({"jitter": 0.4}, 64),
        ({"cutout": 0.5}, 40),
        ({"randaugment": 2}, 30),
    ],
)
def test_copies_of_one_image_are_augmented_independently(photos, settings, kinds):
    batch = augment_crops(as_batch(photos[:1] * 64), Augmentation(**settings), BatchDraws(64, [0]))
    assert len(batch.unique(dim=0)) >= kinds
    assert 0 <= batch.min() < batch.max() <= 1


def test_draws_are_uniform_and_unrelated_between_steps_calls_and_neighbours():
    first, second = (BatchDraws(5000, [7, torch.tensor([step])]) for step in (0, 1))
    columns = torch.cat([first(2), first(1), second(2)], dim=1)
    assert (columns.sort(dim=0).values - torch.linspace(0, 1, 5000)[:, None]).abs().max() < 0.025
    assert (columns.T.corrcoef() - torch.eye(5)).abs().max() < 0.05
    assert torch.equal(columns[:, :2], BatchDraws(5000, [7, 0])(2))


def test_each_kind_is_chosen_equally_often_and_never_too_often():
    choices = [BatchDraws(9, [step]).choose(3) for step in range(600)]
    kinds = torch.stack([choice.kinds for choice in choices])
    assert (kinds.flatten() + 1).bincount() / kinds.numel() == pytest.approx([1 / 2, *[1 / 6] * 3], abs=0.02)
    assert max((kinds == kind).sum(dim=1).max() for kind in range(3)) == choices[0].most == 2


def test_each_image_takes_its_own_quarter_turns(photos):
    image = as_batch(photos[:1])
    expected = torch.cat([image.rot90(turns, (2, 3)) for turns in range(4)])
    assert torch.equal(quarter_turns(image.expand(4, -1, -1, -1), torch.arange(4)), expected)


def test_a_part_of_a_batch_is_as_in_the_whole(cifar_fs):
    loader, indices = Loader(cifar_fs.splits["val"], Preprocessing(size=32), CPU), torch.arange(60)
    whole, part = (loader.random(indices, EVERYTHING, [1], part) for part in (slice(None), slice(1, None, 2)))
    torch.testing.assert_close(part, whole[1::2])


def test_a_view_does_not_depend_on_its_batch(cifar_fs):
    loader = Loader(cifar_fs.splits["val"], Preprocessing(size=40), CPU)
    together = loader.view(torch.arange(10), 3, EVERYTHING)
    assert torch.allclose(together[7], loader.view(torch.tensor([7]), 3, EVERYTHING)[0], atol=1e-5)
    assert not torch.allclose(together, loader.view(torch.arange(10), 4, EVERYTHING), atol=0.1)


@pytest.mark.parametrize("data", ["cifar", "caltech"])
def test_the_first_view_is_the_published_centre_crop(request, data):
    images = opened(request.getfixturevalue(data), all_test=True).splits["test"]
    settings = Preprocessing(size=224)
    normalise = transforms.Normalize(settings.mean, settings.std)
    crop = transforms.Compose([transforms.Resize(246), transforms.CenterCrop(224)])
    expected = normalise(as_batch(crop(images.image(index)) for index in range(0, 60, 6)))
    # torchvision rounds the crop's corner to a whole pixel.
    assert (Loader(images, settings, CPU).view(torch.arange(0, 60, 6)) - expected).abs().mean() < 0.06
