"""`fsp data` and `fsp cache`. They import torch only to draw an episode."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from episodes.cache import cache_report, clear_cache
from episodes.dataset import Dataset, open_dataset
from episodes.settings import SPLITS
from fewshot_sp.config import Config
from fewshot_sp.config.resolution import resolve_config

log = logging.getLogger(__name__)


def inspect_data(
    *,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    sheet: str | Path | None = None,
) -> dict[str, Any]:
    """Checks and packs a dataset, and returns its layout, and each split's classes and names.

    Args:
        config: A recipe's name or a YAML file, for its `data` settings and the shape of its episodes.
        settings: Dotted keys and their values, as --set takes them.
        sheet: A file for a picture of one episode.
    """
    resolved = resolve_config(config, settings)
    if sheet:
        from fewshot_sp.figures import claim_figure

        claim_figure(sheet)  # Packing may take minutes.
    dataset = open_dataset(resolved.data)
    dataset.check(dict.fromkeys(SPLITS, resolved.test_shots + resolved.test.queries))
    for remark in dataset.remarks:
        log.info(remark)
    if sheet:
        _save_sheet(dataset, resolved, Path(sheet))
    splits = {
        name: {
            "classes": len(images.classes),
            "images": len(images),
            "resolution": images.resolution if len(images) else None,
            "fingerprint": images.fingerprint,
            "names": {entry.id: entry.name for entry in images.classes},
        }
        for name, images in dataset.splits.items()
    }
    return {
        "dataset": dataset.title,
        "layout": dataset.layout,
        "splits": splits,
        "notes": [*dataset.notes, *dataset.remarks],
    }


def inspect_cache(*, clear: bool = False) -> dict[str, Any]:
    """The cache's path, and its entries and bytes by kind. With `clear`, they are those that were deleted."""
    return (clear_cache() if clear else cache_report()) | {"cleared": clear}


def _save_sheet(dataset: Dataset, config: Config, path: Path) -> None:
    from episodes.sampler import sample_episodes
    from fewshot_sp.figures import claim_figure, contact_sheet, save_figure

    images = max(dataset.splits.values(), key=len)
    path = claim_figure(path, dataset.files())
    ways = min(config.test.ways, len(images.classes))
    episode = sample_episodes(images, ways, config.test_shots, config.test.queries, 1, config.seed)
    save_figure(contact_sheet(images, episode), path)
