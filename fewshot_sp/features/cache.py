"""Features of fixed weights, kept on disk image by image."""

import functools
import inspect
import json
import logging
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from episodes.cache import cache_dir, digest
from episodes.errors import UserError
from episodes.image_set import ImageSet
from fewshot_sp import __version__
from fewshot_sp.features.embedder import Embedder, Prompts
from fewshot_sp.models import Network
from fewshot_sp.models.backbone import VitShape
from fewshot_sp.models.inference import for_inference
from fewshot_sp.runs.tensors import state_digest, tensor_digest
from fewshot_sp.runtime import Runtime

log = logging.getLogger(__name__)


class FixedNetwork:
    """What is worth working out once for a network whose weights no longer change."""

    def __init__(self, network: Network, runtime: Runtime) -> None:
        self.network, self.runtime = network, runtime

    @functools.cached_property
    def key(self) -> str:
        """Covers the backbone's weights, preprocessing and code, and how they are run."""
        backbone, versions = self.network.backbone, (__version__, torch.__version__)
        source = Path(inspect.getsourcefile(type(backbone).__init__) or "")
        code = zlib.crc32(source.read_bytes()) if source.is_file() else None  # A notebook's has no file.
        arithmetic = (self.runtime.device.type, self.runtime.precision)
        return digest(state_digest(backbone.state_dict()), backbone.metadata(), code, versions, arithmetic)

    @functools.cached_property
    def fast(self) -> Network:
        """Other backbones may read a linear layer's weights, which packing hides."""
        backbone = self.network.backbone
        is_transformer = backbone.blueprint and isinstance(backbone.blueprint.architecture, VitShape)
        return for_inference(self.network, self.runtime) if is_transformer else self.network


class FeatureCache:
    """An `Embedder` that embeds only what no earlier command has. An image is known by its content.

    Args:
        embedder: Its network must not change from now on.
        fixed: That network, where several caches share it.
    """

    def __init__(self, embedder: Embedder, fixed: FixedNetwork | None = None) -> None:
        self.embedder, self.team = embedder, embedder.runtime.team
        network, runtime, images = embedder.network, embedder.runtime, embedder.images
        self.fixed = fixed or FixedNetwork(network, runtime)
        self.key = digest(self.fixed.key, network.model.mirror, embedder.readout)
        # Plain features do not depend on the prompt, so runs on one backbone share them.
        prompt = {
            key: value for key, value in network.state_dict().items() if not key.startswith("backbone.")
        }
        self._prompt_key = digest(state_digest(prompt), network.settings.model_dump())
        self._image_keys = images.digests if isinstance(images, ImageSet) else images.keys
        # Why some photos are unreadable. Their features mean nothing, and are not kept.
        self.faults: dict[int, UserError] = getattr(embedder.loader, "faults", {})
        self._store = _Store(cache_dir("features") / self.key)

    def __call__(self, indices: Tensor, prompts: Prompts, view: int = 0) -> Tensor:
        """As `Embedder`'s."""
        if self.embedder.readout == "images":  # No network takes part, so there is no work to save.
            return self.embedder(indices, prompts, view)
        keys = [self._keys(indices, text, view) for text in prompts]
        # Only the first process keeps files, so all agree on what is missing.
        rows = self.team.on_rank_zero(lambda: [self._store.read(listed) for listed in keys])
        if incomplete := [number for number, row in enumerate(rows) if any(found is None for found in row)]:
            missing = [place for place in range(len(indices)) if any(row[place] is None for row in rows)]
            self.embedder.network = self.fixed.fast
            computed = self.embedder(indices[missing], [prompts[number] for number in incomplete], view)
            new = {}
            for number, features in zip(incomplete, computed.cpu().numpy(), strict=True):
                for place, feature in zip(missing, features, strict=True):
                    if rows[number][place] is None:
                        rows[number][place] = feature
                        if not self.faults or int(indices[place]) not in self.faults:
                            new[keys[number][place]] = feature
            self.team.on_rank_zero(lambda: self._store.write(new))
        return torch.from_numpy(np.array(rows)).to(self.embedder.runtime.device)

    def _keys(self, indices: Tensor, text: Tensor | None, view: int) -> list[str]:
        embedder = self.embedder
        form = (type(embedder.images).__name__, embedder.view_key(view))
        if text is None:
            variants = [digest(form)] * len(indices)
        else:
            of_class = [digest(form, self._prompt_key, tensor_digest(vector)) for vector in text.cpu()]
            variants = [of_class[label] for label in embedder.labels[indices].tolist()]
        images = self._image_keys[indices.numpy()].tolist()
        return [f"{variant}{image:016x}" for variant, image in zip(variants, images, strict=True)]


class _Store:
    """Rows are only ever added, so no file is replaced while another process reads it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, keys: Sequence[str]) -> list[np.ndarray | None]:
        """None for a row that is absent or damaged."""
        found = {}
        query = "SELECT * FROM features WHERE key IN (SELECT value FROM json_each(?))"
        with self._surviving(), closing(self._connect()) as database:
            for key, shape, checksum, data in database.execute(query, [json.dumps(keys)]):
                with suppress(TypeError, ValueError):
                    if zlib.crc32(data) == checksum:
                        found[key] = np.frombuffer(data, np.float32).reshape(json.loads(shape))
        return [found.get(key) for key in keys]

    def write(self, features: dict[str, np.ndarray]) -> None:
        rows = ((key, str(list(row.shape)), zlib.crc32(row.data), row.data) for key, row in features.items())
        with self._surviving(), closing(self._connect()) as database, database:
            database.executemany("REPLACE INTO features VALUES (?, ?, ?, ?)", rows)

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path, timeout=60)
        database.execute("CREATE TABLE IF NOT EXISTS features (key PRIMARY KEY, shape, checksum, data)")
        return database

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """A cache that fails only costs time, so the work goes on."""
        try:
            yield
        except sqlite3.OperationalError as error:  # Such as a full disk.
            log.warning("Features are not kept in %s: %s.", self.path, error)
        except sqlite3.DatabaseError:
            self.path.unlink(missing_ok=True)
