"""What the network attends to in an image, under each of several class names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur

from episodes.decoding import ImageLike
from episodes.errors import UserError
from episodes.loader import centre_crop, normalised
from episodes.names import ImageClass, readable
from episodes.sampler import sample_episodes
from fewshot_sp.config.files import flatten
from fewshot_sp.evaluation import Trial
from fewshot_sp.figures.style import LINE, PAGE_WIDTH, caption, page_figure, styled, wrapped
from fewshot_sp.methods.learner import Learner, load_learner
from fewshot_sp.models.attention import MAPS
from fewshot_sp.runs.weights import find_weights
from fewshot_sp.runtime import Runtime

_EXAMPLES = 3
_MOST = 8
_SHOWN_PIXELS = 224


@styled
def attention_figure(
    run: str | Path,
    images: Sequence[ImageLike] = (),
    names: Sequence[str] = (),
    *,
    map: str = "attention",
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Figure:
    """A row for each image and a column for each name.

    Args:
        run: A run or a stage that has a prompt.
        images: Paths, PIL images or arrays. Without any, some of unseen classes are drawn.
        names: What to prompt with. By default, the classes of the images that were drawn.
        map: `attention` or `emphasis`.
        settings: Dotted keys and their values, which choose the images that are drawn.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
    """
    if isinstance(images, str | Path) or isinstance(names, str):
        raise UserError("Pass a list of images and a list of names, even for one.")
    if len(images) and not len(names):
        raise UserError("Name what to look for in your images, as in --class dog --class ball.")
    if max(len(images), len(names)) > _MOST:
        raise UserError(f"An attention figure shows at most {_MOST} images and {_MOST} classes.")
    classes = [ImageClass(name, readable(name)) for name in names]
    if len(images):
        if unused := [key for key in flatten(settings or {}) if key != "allow"]:
            raise UserError(f"With images of your own, {unused[0]} has no effect. Leave it out.")
        weights = find_weights(run)
        learner = load_learner(weights, weights.config(None, settings or {})).to(
            Runtime.choose(device).device
        )
    else:
        trial = Trial.prepare(run, settings, device, draws_episodes=False)
        learner, unseen = trial.learner, trial.images
        episode = sample_episodes(unseen, min(_EXAMPLES, len(unseen.classes)), 1, 0, 1, trial.test.seed)
        images = [unseen.image(index) for index in episode.support.flatten().tolist()]
        classes = classes or [unseen.classes[label] for label in episode.classes[0]]
    maps = image_maps(learner, images, classes, map)
    # Bilinear enlarging gives a small image flat slopes, whose edges would be traced as stripes.
    shown = {"size": _SHOWN_PIXELS, "interpolation": "bicubic"}
    large = learner.network.preprocessing.model_copy(update=shown)
    return _grid([centre_crop(image, large).numpy() for image in images], maps.numpy(), classes, map)


def _grid(images: list[np.ndarray], maps: np.ndarray, classes: list[ImageClass], kind: str) -> Figure:
    titles = [
        "Image",
        *["No prompt"] * (maps.shape[1] - len(classes)),
        *(f"“{caption(image_class)}”" for image_class in classes),
    ]
    side = min(1.4, (PAGE_WIDTH - 0.6) / len(titles))
    titles = [wrapped(title, int(13 * side)) for title in titles]
    figure = page_figure(
        0.3 + LINE * max(title.count("\n") for title in titles) + side * len(images), 0.6 + side * len(titles)
    )
    grid = figure.subplots(
        len(images), len(titles), squeeze=False, subplot_kw={"xticks": [], "yticks": [], "frame_on": False}
    )
    for (first, *others), pixels, row in zip(grid, images, maps, strict=True):
        first.imshow(pixels)
        outline, extent = _outline(pixels), first.images[0].get_extent()
        for axes, heat in zip(others, row, strict=True):
            # Opaque, since a photo that showed through would change the colours from the bar's.
            # matplotlib's bicubic filter would too, by blurring the peak away.
            colours = axes.imshow(
                heat / (heat.max() or 1), "viridis", vmin=0, vmax=1, interpolation="catrom", extent=extent
            )
            axes.imshow(outline)
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title)
    figure.colorbar(colours, ax=grid, aspect=4 + 10 * len(images), pad=0.01, label=f"{kind} / its peak")
    return figure


def _outline(pixels: np.ndarray) -> np.ndarray:
    """The image's strongest edges as thin white lines, in RGBA."""
    # It is blurred in floats, since whole levels would give a gentle slope many peaks.
    channels = torch.tensor(pixels).permute(2, 0, 1).float()
    smooth = gaussian_blur(channels, [19, 19], [3, 3]).permute(1, 2, 0).numpy()
    down, across = np.linalg.norm(np.gradient(smooth, axis=(0, 1)), axis=3)
    slope = np.hypot(down, across)
    peaks = [(slope > np.roll(slope, 1, axis)) & (slope >= np.roll(slope, -1, axis)) for axis in (0, 1)]
    is_edge = np.where(down > across, *peaks) & (slope > max(2, np.quantile(slope, 0.8), slope.max() / 8))
    return np.dstack([np.ones_like(smooth), is_edge])


def image_maps(
    learner: Learner, images: Sequence[ImageLike], classes: Sequence[ImageClass], map: str = "attention"
) -> Tensor:
    """(images, prompts, height, width). Attention has a first map with no prompt."""
    if map not in MAPS:
        raise UserError(f'There is no map "{map}". Choose from {", ".join(MAPS)}.')
    network, text = learner.network, learner.class_vectors(classes)
    if text is None or network.prompt is None:
        raise UserError(
            "Attention maps need a prompt. Train one with `fsp metatrain --method semantic-prompt`."
        )
    pixels = torch.stack([centre_crop(image, network.preprocessing) for image in images]).to(text.device)
    return MAPS[map](network, normalised(pixels, network.preprocessing), text).cpu()
