"""One episode as a picture."""

from matplotlib.figure import Figure
from PIL import ImageOps

from episodes.image_set import ImageSet
from episodes.sampler import Episodes

_TILE_INCHES = 0.7
_TILE_PIXELS = 128


def contact_sheet(images: ImageSet, episodes: Episodes) -> Figure:
    """The first episode, a row for each class: its support images, then its queries."""
    ways, shots = episodes.support.shape[1:]
    queries = episodes.query[0].view(ways, -1)
    columns = shots + queries.shape[1]
    figure = Figure(figsize=(2 + _TILE_INCHES * columns, 0.5 + _TILE_INCHES * ways), layout="constrained")
    axes = figure.add_subplot(xlim=(0, columns + 0.3), ylim=(ways, 0), frameon=False)
    for way in range(ways):
        for column, index in enumerate([*episodes.support[0, way].tolist(), *queries[way].tolist()]):
            left = column + 0.3 * (column >= shots)
            tile = ImageOps.pad(images.image(index), (_TILE_PIXELS, _TILE_PIXELS), color="white")
            axes.imshow(tile, extent=(left + 0.03, left + 0.97, way + 0.97, way + 0.03))
    names = [images.classes[label].name or images.classes[label].id for label in episodes.classes[0]]
    axes.set_yticks([way + 0.5 for way in range(ways)], names, parse_math=False)
    axes.set_xticks([shots / 2, (shots + columns) / 2 + 0.3], ["support", "queries"])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    return figure
