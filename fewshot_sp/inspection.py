"""`fsp data`: check, pack and summarise a dataset. It imports torch only to draw an episode."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError
from episodes.settings import SPLITS
from fewshot_sp.config import Config
from fewshot_sp.recipes import resolve_config


def inspect_data(
    *,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    sheet: str | Path | None = None,
) -> dict[str, Any]:
    resolved = resolve_config(config, settings)
    dataset = open_dataset(resolved.data)
    dataset.check(dict.fromkeys(SPLITS, resolved.test_shots + resolved.test.queries))
    if sheet:
        _save_sheet(dataset, resolved, Path(sheet))
    splits = {
        name: {
            "classes": len(images.classes),
            "images": len(images),
            "resolution": images.resolution if len(images) else None,
            "fingerprint": images.fingerprint,
            "names": {each.id: each.name for each in images.classes},
        }
        for name, images in dataset.splits.items()
    }
    return {"dataset": dataset.title, "layout": dataset.layout, "splits": splits, "notes": dataset.notes}


def _save_sheet(dataset: Dataset, config: Config, path: Path) -> None:
    from episodes.sampler import sample_episodes
    from fewshot_sp.figures.sheet import contact_sheet
    from fewshot_sp.figures.style import save_figure

    images = max(dataset.splits.values(), key=len)
    if str(path.resolve()) in images.store.origins:
        raise UserError(f"{path} is one of the dataset's images. Give the sheet another name.")
    ways = min(config.test.ways, len(images.classes))
    episode = sample_episodes(images, ways, config.test_shots, config.test.queries, 1, config.seed)
    save_figure(contact_sheet(images, episode), path)
