import io
import json
import struct
import zlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import noise, opened, png, write_folders
from PIL import Image, ImageCms, ImageFilter

from episodes.errors import UserError
from episodes.jpeg_batches import JpegBatches
from episodes.photos import Photos
from episodes.settings import Preprocessing
from episodes.torch_data import from_torch

SMALL = Preprocessing(size=32)


def pixels(image, sample_range=None):
    photos = Photos(image, sample_range)
    assert len(photos) == 1
    return np.asarray(photos.image(0)).astype(int)


def forms(path):
    array, data = np.array(Image.open(path)), path.read_bytes()
    tensor = torch.from_numpy(np.atleast_3d(array)).permute(2, 0, 1)
    floats = [tensor / 255, (tensor / 255).requires_grad_(), tensor.bfloat16(), array / 255, array * 1.0]
    return [
        str(path),
        path,
        data,
        io.BytesIO(data),
        Image.open(path),
        array,
        array.astype(int),
        tensor,
        *floats,
    ]


@pytest.mark.parametrize(
    ("name", "mode", "side"), [("a.jpg", "RGB", 100), ("a.png", "RGBA", 300), ("a.png", "L", 40)]
)
def test_every_form_gives_the_same_pixels(tmp_path, name, mode, side):
    Image.fromarray(noise(0, side, side + 7)).convert(mode).save(path := tmp_path / name)
    with path.open("rb") as file:
        photos = Photos(iter([*forms(path), file])).measured()
    first, *others = photos.crops(range(len(photos)), SMALL)
    assert all(torch.equal(first, crop) for crop in others)
    assert len(set(photos.digests)) == 1
    assert all(np.array_equal(pixels(form), pixels(path)) for form in forms(path))


def test_a_large_jpeg_nearly_agrees_with_its_array(tmp_path):
    Image.fromarray(noise(0, 601, 803)).filter(ImageFilter.BoxBlur(2)).save(tmp_path / "a.jpg")
    file, array = Photos([tmp_path / "a.jpg", np.array(Image.open(tmp_path / "a.jpg"))]).crops([0, 1], SMALL)
    assert (file.int() - array).abs().max() <= 2


@pytest.mark.parametrize(
    ("shape", "count"), [((9, 8), 1), ((3, 9, 8), 1), ((9, 8, 3), 1), ((6, 9, 8), 6), ((2, 3, 9, 8), 2)]
)
def test_one_image_or_a_batch(shape, count):
    for images in (np.ones(shape, bool), torch.ones(shape)):
        photos = Photos(images)
        assert (len(photos), photos.image(0).size, photos.image(0).getpixel((0, 0))) == (
            count,
            (8, 9),
            (255,) * 3,
        )


def test_an_ambiguous_shape_is_refused():
    with pytest.raises(UserError, match="Pass a list"):
        Photos(np.zeros((2, 9, 8)))


@pytest.mark.parametrize("white", [1, 255])
def test_overshoot_is_clipped(white):
    sharp = torch.from_numpy(noise(0) > 127).permute(2, 0, 1).float()
    resized = F.interpolate(sharp[None], size=77, mode="bicubic")[0]
    assert resized.max() > 1.3
    assert abs(pixels(resized * white) - pixels(resized.clamp(0, 1))).max() <= 1
    ours = from_torch([(resized * white, 0), (sharp * white, 1)], all_test=True).pooled()
    assert np.array_equal(ours.image(0), pixels(resized * white))


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-2.1, 2.6), (0.5, 2.6), (-0.42, 2.8), (-120, 135)])
def test_normalised_images_are_refused(low, high):
    with pytest.raises(UserError, match="without normalisation"):
        Photos(torch.linspace(low, high, 192).view(3, 8, 8)).measured().image(0)


def test_unreadable_images_keep_their_places(tmp_path):
    photos = Photos([tmp_path / "gone.png", noise(0), None])
    gone, crop, nothing = photos.crops(range(3), SMALL)
    assert "gone.png: No such" in str(gone)
    assert "image 2" in str(nothing)
    assert crop.shape == (32, 32, 3)
    assert (photos.keys != 0).tolist() == (photos.digests != 0).tolist() == [False, True, False]


@pytest.mark.parametrize("side", [16, 160])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("uint16", 0, 1023),
        ("uint16", 0, 4095),
        ("uint16", 30000, 31000),
        ("int32", -1000, 3000),
        ("int32", 0, 2**20 - 1),
        ("float32", -4, 6),
        ("float32", 0, 2**-8),
    ],
)
def test_deep_images_share_one_scale(tmp_path, dtype, low, high, side):
    arrays = [
        np.linspace(low, top, side**2).reshape(side, side).astype(dtype)
        for top in (high, (3 * low + high) / 4)
    ]
    paths = [tmp_path / "bright/a.tif", tmp_path / "dark/a.tif"]
    for array, path in zip(arrays, paths, strict=True):
        path.parent.mkdir()
        Image.fromarray(array).save(path)
    images, photos = opened(tmp_path, all_test=True).pooled(), Photos(paths).measured()
    assert images.store.sample_range == photos.sample_range == (low, high)
    assert [np.max(images.image(index)) for index in (0, 1)] == [255, 64]
    assert photos.digests.tolist() == images.digests.tolist()
    kept = json.loads(json.dumps(photos.sample_range))
    for form in (paths[1], arrays[1], Image.open(paths[1])):
        assert np.array_equal(pixels(form, kept), Photos.of(images).image(1))


def test_a_deep_torch_dataset_has_one_scale():
    pairs = [(np.full((8, 8), value, np.uint16), str(value)) for value in (0, 1000, 4095)]
    images = from_torch(pairs, all_test=True).pooled()
    assert [np.max(images.image(index)) for index in range(3)] == [0, 62, 255]


def test_sixteen_bit_colour_keeps_its_low_bits():
    samples = np.random.RandomState(0).randint(4096, size=(8, 8, 3)).astype(np.uint16)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    data = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    assert np.array_equal(Photos(data).measured().image(0), np.rint(samples * (255 / 4095)))
    assert np.array_equal(pixels(data), samples >> 8)


def test_keys_cover_the_scale_of_deep_images_only():
    deep = noise(0)[..., 0].astype(np.uint16) * 16
    images = [png(noise(0)), noise(0), png(deep), deep, Image.fromarray(deep)]
    assert (Photos(images).keys == Photos(images, (0, 4095)).keys).tolist() == [True] * 2 + [False] * 3


def test_profiles_are_honoured_and_left_to_pillow(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    write_folders(tmp_path, "ab", 1)
    for name, profile in {"srgb": srgb, "swapped": swapped, "damaged": b"?" * 200}.items():
        Image.new("RGB", (9, 9), (200, len(name) * 9, 20)).save(
            tmp_path / f"a/{name}.jpg", icc_profile=profile
        )
    for name in ("srgb", "damaged"):
        assert np.array_equal(pixels(tmp_path / f"a/{name}.jpg"), Image.open(tmp_path / f"a/{name}.jpg"))
    for form in (tmp_path / "a/swapped.jpg", Image.open(tmp_path / "a/swapped.jpg")):
        assert abs(pixels(form) - (20, 63, 200)).max() <= 3
    store = opened(tmp_path).pooled().store
    accepts = JpegBatches(store, SMALL, torch.device("cpu")).accepts
    assert [
        accepts(store.origins.index(str(tmp_path / f"a/{name}.jpg"))) for name in ("srgb", "swapped")
    ] == [True, False]


@pytest.mark.parametrize(("ink", "background"), [(255, 0), (225, 0), (0, 255), (120, 255)])
def test_a_drawing_on_transparency_stays_visible(ink, background):
    drawing = np.zeros((8, 8, 4), np.uint8)
    drawing[4] = ink, ink, ink, 255
    assert pixels(png(drawing))[3:5, 0, 0].tolist() == [background, ink]
