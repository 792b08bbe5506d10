"""Parquet shards, as Hugging Face image datasets are stored."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from episodes.cache import stamp
from episodes.errors import UserError, first_line
from episodes.sources.base import Record, Source, files_with, split_mentioned, split_named, subfolders

_LABEL_COLUMNS = ("fine_label", "label", "labels", "class", "category", "target")


def parquet(root: Path) -> Source | None:
    shards = files_with(root, ".parquet")
    if not shards and root.is_dir():
        folders = [folder for folder in subfolders(root) if folder.name == "data" or split_named(folder.name)]
        shards = [shard for folder in folders for shard in files_with(folder, ".parquet")]
    if not shards:
        return None

    def records() -> Iterator[Record]:
        import pyarrow

        for shard in shards:
            try:
                yield from _read(shard)
            except (pyarrow.ArrowException, OSError) as error:
                raise UserError(f"Cannot read {shard}: {first_line(error)}") from None

    return Source("Parquet", stamp(shards), records)


def _read(shard: Path) -> Iterator[Record]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(shard)
    image_column, label_column, names = _columns(shard, file.schema_arrow)
    split = split_mentioned(shard.name) or split_named(shard.parent.name)
    batches = file.iter_batches(256, columns=[image_column, label_column])
    for index, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        origin, image, label = f"{shard}[{index}]", row[image_column], row[label_column]
        if label is None or label == -1 or (names and label not in range(len(names))):
            raise UserError(f"{origin} has no valid label ({label}). Leave unlabelled shards out.")
        if isinstance(image, dict):
            image = image["bytes"] or image.get("path")
        if isinstance(image, str):  # The shard's stamp would not see those files change.
            raise UserError(f"{origin} holds a path, not an image. List paths and labels in a CSV instead.")
        yield Record(origin, names[label] if names else str(label), split, image or b"")


def _columns(shard: Path, schema: Any) -> tuple[str, str, list[str]]:
    """The image column, the label column, and the names of the labels if the schema has them."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    named = {column: feature["names"] for column, feature in features.items() if "names" in feature}
    images = [field.name for field in schema if "binary" in str(field.type)]
    usual = [column for wanted in _LABEL_COLUMNS for column in schema.names if column.casefold() == wanted]
    labels = usual[:1] or list(named)
    if len(images) != 1 or len(labels) != 1:
        raise UserError(
            f"{shard} needs one image column and one called `label`. It has: {', '.join(schema.names)}."
        )
    return images[0], labels[0], named.get(labels[0], [])
