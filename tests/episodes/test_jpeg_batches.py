"""torchvision decodes a list of JPEG files on a CPU too, which lets this path run anywhere."""

import shutil

import pytest
import torch
from helpers import opened
from PIL import ExifTags, Image

from episodes import jpeg_batches
from episodes.loader import Loader
from episodes.settings import Augmentation, Preprocessing

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding:DeprecationWarning")


@pytest.fixture(scope="module")
def images(photos, tmp_path_factory):
    folder = shutil.copytree(photos, tmp_path_factory.mktemp("mixed") / "photos")
    photo = Image.open(min((folder / "butterfly").iterdir()))
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    photo.save(folder / "ant/turned.jpg", exif=exif)
    photo.convert("CMYK").save(folder / "ant/print.jpg")
    photo.convert("L").save(folder / "ant/grey.jpg")
    photo.resize((1100, 700)).save(folder / "ant/large.jpg", progressive=True)
    photo.rotate(180).save(folder / "ant/lossless.png")
    return opened(folder, all_test=True).pooled()


def batch(images):
    loader = Loader(images, Preprocessing(size=224), torch.device("cpu"))
    crops = loader.random(torch.arange(len(images)), Augmentation(min_crop_area=0.3), [0])
    return loader, 255 * (crops * loader.std + loader.mean)


def test_batches_match_pillow_which_keeps_the_odd_files(images, monkeypatch):
    _, expected = batch(images)
    monkeypatch.setattr(jpeg_batches.JpegBatches, "suit", staticmethod(lambda device: True))
    monkeypatch.setattr(jpeg_batches, "_PIXELS_AT_ONCE", 2**21)
    loader, found = batch(images)
    errors = (found - expected).abs().mean(dim=(1, 2, 3))
    assert errors.max() < 1
    by_pillow = {images.origin(index).rpartition("/")[2] for index in (errors == 0).nonzero()[:, 0]}
    assert by_pillow == {"turned.jpg", "print.jpg", "lossless.png"}
    assert sum(map(loader.jpegs.accepts, images.rows)) == len(images) - 3
