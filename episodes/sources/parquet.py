"""Parquet shards, as Hugging Face image datasets are stored."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from episodes.cache import digest, stamp
from episodes.errors import UserError, first_line, some
from episodes.sources.base import Record, Source, files_with, split_mentioned, split_named, subfolders
from episodes.sources.tree import Tree, first_bytes, holds_images

_LABEL_COLUMNS = ("fine_label", "label", "labels", "class", "category", "target")


def parquet(tree: Tree) -> Source | None:
    root, chosen = tree.path, tree.settings.label_column
    shards = files_with(root, ".parquet")
    if root.is_file() and not root.suffix and first_bytes(str(root)).startswith(b"PAR1"):
        shards = [root]  # A blob in Hugging Face's cache.
    if not shards and root.is_dir():
        folders = [folder for folder in subfolders(root) if folder.name == "data" or split_named(folder.name)]
        shards = [shard for folder in folders for shard in files_with(folder, ".parquet")]
    if not shards or (root.is_dir() and holds_images(root) and not _embeds_images(shards[0])):
        return None

    def records() -> Iterator[Record]:
        for shard in shards:
            with opened_parquet(shard) as file:
                yield from _read(shard, file, chosen)

    return Source("Parquet", digest(stamp(shards), chosen), records)


@contextmanager
def opened_parquet(path: Path) -> Iterator[Any]:
    """A `ParquetFile`, whose faults are reported as the file's."""
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            yield file
    except (ArrowException, OSError) as error:
        raise UserError(f"Cannot read {path}: {first_line(error)}") from None


def _embeds_images(shard: Path) -> bool:
    with opened_parquet(shard) as file:
        return bool(_image_columns(file.schema_arrow))


def _image_columns(schema: Any) -> list[str]:
    return [field.name for field in schema if "binary" in str(field.type)]


def _read(shard: Path, file: Any, chosen: str | None) -> Iterator[Record]:
    image_column, label_column, names = _columns(shard, file.schema_arrow, chosen)
    split = split_mentioned(shard.name) or split_named(shard.parent.name)
    batches = file.iter_batches(256, columns=[image_column, label_column])
    for index, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        origin, image, label = f"{shard}[{index}]", row[image_column], row[label_column]
        if isinstance(label, list | dict):
            raise UserError(
                f"{origin} has several labels or boxes. Pass a column of one with --label-column."
            )
        if label is None or label == -1 or (names and label not in range(len(names))):
            raise UserError(f"{origin} has no valid label ({label}). Leave unlabelled shards out.")
        if isinstance(image, dict):
            image = image["bytes"] or image.get("path")
        if isinstance(image, str):  # The shard's stamp would not see those files change.
            raise UserError(f"{origin} holds a path, not an image. List paths and labels in a CSV instead.")
        yield Record(origin, names[label] if names else str(label), split, image or b"")


def _columns(shard: Path, schema: Any, chosen: str | None) -> tuple[str, str, list[str]]:
    """The image column, the label column, and the names of the labels if the schema has them."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    named = {column: feature["names"] for column, feature in features.items() if "names" in feature}
    images = _image_columns(schema)
    usual = [column for wanted in _LABEL_COLUMNS for column in schema.names if column.casefold() == wanted]
    labels = [name for name in schema.names if name == chosen] if chosen else usual[:1] or list(named)
    if len(images) != 1 or len(labels) != 1:
        raise UserError(
            f"{shard} needs one image column, and one called `label` or named with --label-column. "
            f"It has: {some(schema.names, 20)}."
        )
    return images[0], labels[0], named.get(labels[0], [])
