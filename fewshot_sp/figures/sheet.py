"""An episode's images, a row for each class: its support, then its queries."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps
from torch import Tensor

from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.sampler import Episodes
from fewshot_sp.figures.style import (
    COLOURS,
    DOTS_PER_INCH,
    LETTER,
    PAGE_WIDTH,
    caption,
    letters,
    page_figure,
    styled,
    wrapped,
)

_GAP = 0.4  # Between support and queries, in tiles.
_MOST_IMAGES = 5000


@styled
def contact_sheet(
    images: ImageSet, episodes: Episodes, guesses: Tensor | None = None, title: str = ""
) -> Figure:
    """Of the first episode. A query whose guess is wrong is framed, above the number of the class guessed."""
    support, query, answers = episodes.support[0], episodes.query[0], episodes.answers[0]
    if support.numel() + len(query) > _MOST_IMAGES:
        raise UserError(f"A picture shows at most {_MOST_IMAGES:,} images. Ask for a smaller episode.")
    ways, shots = support.shape
    columns, pitch = shots + _GAP + int(answers.bincount().max()), 1.1 if guesses is None else 1.4
    names = [caption(images.classes[label]) for label in episodes.classes[0]]
    names = names if guesses is None else [f"{way}. {name}" for way, name in enumerate(names, 1)]
    labels = [wrapped(name, max(14, max(map(letters, names)) // 2 + 4)) for name in names]
    margin = LETTER * max(map(letters, labels))
    tile = min(0.7, max(0.3, (PAGE_WIDTH - 0.15 - margin) / columns))
    figure = page_figure(0.55 + tile * pitch * ways, max(5, margin + 0.15 + tile * columns))
    figure.set_layout_engine("compressed")  # The usual one cuts the labels beside axes of a fixed shape.
    axes = figure.add_subplot(xlim=(0, columns), ylim=(pitch * ways, 0), frameon=False)
    tiles: list[tuple[int, float, float]] = []
    for way in range(ways):
        tiles += [(index, column, pitch * way) for column, index in enumerate(support[way].tolist())]
        for column, place in enumerate((answers == way).nonzero()[:, 0].tolist()):
            left = shots + _GAP + column
            tiles.append((int(query[place]), left, pitch * way))
            if guesses is not None and guesses[place] != way:
                _mark_mistake(axes, left, pitch * way, f"→ {guesses[place] + 1}")
    canvas = _pasted(images, tiles, columns, pitch * ways, round(tile * DOTS_PER_INCH))
    axes.imshow(canvas, extent=(0, columns, pitch * ways, 0))
    axes.set_yticks([pitch * way + 0.5 for way in range(ways)], labels)
    axes.set_xticks([shots / 2, (shots + _GAP + columns) / 2], ["support", "queries"])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    figure.suptitle(title, wrap=True)
    return figure


def _pasted(
    images: ImageSet, tiles: list[tuple[int, float, float]], width: float, height: float, pixels: int
) -> Image.Image:
    """One picture, since matplotlib is slow with hundreds. Places and sizes are in tiles of `pixels`."""
    canvas, side = (
        Image.new("RGB", (round(width * pixels), round(height * pixels)), "white"),
        round(0.9 * pixels),
    )
    for index, left, top in tiles:
        tile = ImageOps.pad(images.store.image(images.rows[index], side), (side, side), color="white")
        canvas.paste(tile, (round((left + 0.05) * pixels), round((top + 0.05) * pixels)))
    return canvas


def _mark_mistake(axes: Axes, left: float, top: float, guess: str) -> None:
    frame = Rectangle(
        (left + 0.05, top + 0.05),
        0.9,
        0.9,
        fill=False,
        color=COLOURS[5],
        linewidth=2,
        clip_on=False,
        in_layout=False,
    )
    axes.add_patch(frame)
    axes.text(left + 0.5, top + 1.03, guess, ha="center", va="top", size=7, weight="bold", in_layout=False)
