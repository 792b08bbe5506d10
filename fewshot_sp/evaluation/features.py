"""Features of images, computed once and kept."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from episodes.cache import cache_dir, digest, replacing
from episodes.image_set import ImageSet
from episodes.loader import Loader
from episodes.progress import progress
from episodes.settings import Augmentation
from fewshot_sp import __version__
from fewshot_sp.models import Network
from fewshot_sp.models.weights import state_digest, tensor_digest
from fewshot_sp.runtime import Runtime

Prompts = Sequence[Tensor | None]  # Each is one text vector for each class, or None for the plain network.


@dataclass
class Embedder:
    """Runs a network, as it is at the time and in evaluation mode, over one set of images."""

    network: Network
    images: ImageSet
    runtime: Runtime
    augmentation: Augmentation | None = None  # For views past the first,
    seed: int = 0  # which this fixes.

    def __post_init__(self) -> None:
        self.loader = Loader(self.images, self.network.preprocessing, self.runtime.device)
        self.batch_size = self.runtime.batch_size(self.network.preprocessing.size)
        self.labels = torch.from_numpy(self.images.labels).to(self.runtime.device)

    def tokens(self, indices: Tensor, view: int = 0) -> Iterator[Tensor]:
        """The trunk's output, batch by batch."""
        self.network.eval()
        with progress(None, f"Embedding view {view + 1}", total=len(indices), unit="image") as bar:
            for batch in indices.split(self.batch_size):
                images = self.loader.view(batch, view, self.augmentation, self.seed)
                with torch.no_grad(), self.runtime.autocast():
                    tokens = self.network.trunk(images)
                yield tokens
                bar.update(len(batch))

    @torch.no_grad()
    def finish(self, tokens: Iterable[Tensor], indices: Tensor, prompts: Prompts) -> Tensor:
        """(prompts, images, features), from batches of `tokens`. An image is prompted with its own class."""
        self.network.eval()
        features = torch.empty(len(prompts), len(indices), self.network.width, device=self.runtime.device)
        labels, start = self.labels[indices], 0
        for batch in tokens:
            part = slice(start, start := start + len(batch))
            with self.runtime.autocast():
                for out, text in zip(features, prompts, strict=True):
                    out[part] = self.network.tail(batch, None if text is None else text[labels[part]])
        return features

    def __call__(self, indices: Tensor, prompts: Prompts, view: int = 0) -> Tensor:
        return self.finish(self.tokens(indices, view), indices, prompts)


class TrunkCache:
    """An `Embedder` whose trunk is frozen, with its output for some views of every image in memory."""

    def __init__(self, embedder: Embedder, views: int = 1) -> None:
        self.embedder, self.count = embedder, len(embedder.images)
        everything = torch.arange(self.count)
        # Row `view × count + index`.
        self.tokens = torch.cat(
            [batch for view in range(views) for batch in embedder.tokens(everything, view)]
        )

    def __call__(self, indices: Tensor, prompts: Prompts, view: int = 0) -> Tensor:
        batches = (
            self.tokens[view * self.count + batch] for batch in indices.split(self.embedder.batch_size)
        )
        return self.embedder.finish(batches, indices, prompts)


class FeatureCache:
    """An `Embedder` of fixed weights, behind files that hold whichever images were asked for so far."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder
        network, runtime = embedder.network, embedder.runtime
        self.key = digest(
            state_digest(network.backbone.state_dict()),
            network.backbone.metadata(),
            network.preprocessing.model_dump(),
            (runtime.device.type, runtime.precision),
            embedder.images.fingerprint,
            (__version__, torch.__version__),
        )
        # Plain features do not depend on the prompt, so runs on one backbone share them.
        prompt = {
            key: value for key, value in network.state_dict().items() if not key.startswith("backbone.")
        }
        self.prompt_key = digest(state_digest(prompt), network.settings.model_dump())

    def __call__(self, indices: Tensor, prompts: Prompts, view: int = 0) -> Tensor:
        """As `Embedder`'s, for sorted and distinct `indices`."""
        files = [self._file(text, view) for text in prompts]
        stored = [self._read(file) for file in files]
        absent = [~torch.isin(indices, known) for known, _ in stored]
        if incomplete := [number for number, mask in enumerate(absent) if mask.any()]:
            missing = indices[torch.stack(absent).any(dim=0)]
            computed = self.embedder(missing, [prompts[number] for number in incomplete], view).cpu()
            for number, features in zip(incomplete, computed, strict=True):
                stored[number] = self._extend(files[number], *stored[number], missing, features)
        chosen = [features[torch.searchsorted(known, indices)] for known, features in stored]
        return torch.stack(chosen).to(self.embedder.runtime.device)

    def _file(self, text: Tensor | None, view: int) -> Path:
        augmentation = self.embedder.augmentation
        views = (view, self.embedder.seed, augmentation.model_dump()) if view and augmentation else None
        return cache_dir("features") / digest(
            self.key, views, None if text is None else (self.prompt_key, tensor_digest(text))
        )

    def _read(self, file: Path) -> tuple[Tensor, Tensor]:
        try:
            content = load_file(file)
        except (FileNotFoundError, SafetensorError):
            return torch.empty(0, dtype=torch.int64), torch.empty(0, self.embedder.network.width)
        return content["indices"], content["features"]

    @staticmethod
    def _extend(
        file: Path, known: Tensor, old: Tensor, indices: Tensor, new: Tensor
    ) -> tuple[Tensor, Tensor]:
        fresh = ~torch.isin(indices, known)
        known, order = torch.cat([known, indices[fresh]]).sort()
        features = torch.cat([old, new[fresh]])[order]
        with replacing(file) as temporary:
            temporary.write_bytes(save({"indices": known, "features": features}))
        return known, features
