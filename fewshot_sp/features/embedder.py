"""A network, run over images a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from episodes.cache import digest
from episodes.image_set import ImageSet
from episodes.loader import Loader
from episodes.photos import Photos
from episodes.progress import progress
from episodes.settings import Augmentation
from fewshot_sp.features.photo_loader import PhotoLoader
from fewshot_sp.features.shared_trunks import shared_outputs
from fewshot_sp.models import Network, Readout
from fewshot_sp.runs.tensors import state_digest
from fewshot_sp.runtime import Runtime

Prompts = Sequence[Tensor | None]  # Each is one text vector for each class, or None for the plain network.
Embed = Callable[[Tensor, Prompts, int], Tensor]  # Indices, prompts, view → (prompts, images, *feature)


def prompts_for(text: Tensor | None) -> Prompts:
    """The first gives plain features, and the last prompted ones."""
    return [None] if text is None else [None, text]


@dataclass
class Embedder:
    """Runs a network, as it is at the time and in evaluation mode, over one set of images."""

    network: Network
    images: ImageSet | Photos
    runtime: Runtime
    augmentation: Augmentation | None = None  # For views past the first,
    seed: int = 0  # which this fixes.
    readout: Readout = "pooled"
    photo_labels: Tensor | None = None  # The classes of `Photos`, if they are to be prompted.

    def __post_init__(self) -> None:
        images, preprocessing, device = self.images, self.network.preprocessing, self.runtime.device
        self.batch_size = self.runtime.batch_size(preprocessing.size)
        self.loader: Loader | PhotoLoader
        labels: Tensor | None
        if isinstance(images, ImageSet):
            self.loader, labels = Loader(images, preprocessing, device), torch.from_numpy(images.labels)
        else:
            self.loader, labels = PhotoLoader(images, preprocessing, device), self.photo_labels
        self.labels = (torch.zeros(len(images), dtype=torch.int64) if labels is None else labels).to(device)

    def __call__(self, indices: Tensor, prompts: Prompts, view: int = 0) -> Tensor:
        """(prompts, images, *feature). An image is prompted with its own class's vector."""
        return self.runtime.team.spread(
            lambda mine: self.finish(self.tokens(mine, view), mine, prompts), indices, dim=1
        )

    def tokens(self, indices: Tensor, view: int = 0) -> Iterator[Tensor]:
        """The trunk's output, batch by batch."""
        self.network.eval()
        title = f"Embedding view {view + 1}" if view else "Embedding"
        trunk = self._trunk_of(view)
        with progress(None, title, total=len(indices), unit="image") as bar:
            for batch in indices.split(self.batch_size):
                yield trunk(batch)
                bar.update(len(batch))

    def view_key(self, view: int) -> object:
        """All that tells that view of an image from its others."""
        return (view, self.seed, self.augmentation.model_dump()) if view and self.augmentation else None

    def _trunk_of(self, view: int) -> Callable[[Tensor], Tensor]:
        network, images, outputs = self.network, self.images, shared_outputs.get()

        def computed(batch: Tensor) -> Tensor:
            pixels = self.loader.view(batch, view, self.augmentation, self.seed)
            with torch.no_grad(), self.runtime.autocast():
                return network.trunk(pixels, self.readout)

        if outputs is None or self.readout in ("images", "layers") or not isinstance(images, ImageSet):
            return computed
        weights = state_digest(network.trunk_state())
        form = network.model.model_dump(), network.cut, self.readout, str(self.runtime), self.view_key(view)
        key = digest(weights, form)
        return lambda batch: outputs.get(
            digest(key, images.digests[batch.numpy()].tolist()), lambda: computed(batch)
        )

    @torch.no_grad()
    def finish(self, tokens: Iterable[Tensor], indices: Tensor, prompts: Prompts) -> Tensor:
        """The tail's output, from the trunk's for those `indices`."""
        self.network.eval()
        labels, features, start = self.labels[indices], None, 0
        for batch in tokens:
            part = slice(start, start := start + len(batch))
            for number, text in enumerate(prompts):
                with self.runtime.autocast():
                    found = self.network.tail(
                        batch, None if text is None else text[labels[part]], self.readout
                    )
                if features is None:
                    features = found.new_empty(len(prompts), len(indices), *found.shape[1:])
                features[number, part] = found
        assert features is not None
        return features


class TrunkCache:
    """An `Embedder` whose trunk is frozen, with its output for some views of every image in memory."""

    def __init__(self, embedder: Embedder, views: int = 1) -> None:
        self.embedder, self.count = embedder, len(embedder.images)

        def tokens(mine: Tensor) -> Tensor:
            batches = [batch for view in range(views) for batch in embedder.tokens(mine, view)]
            return torch.cat(batches).unflatten(0, (views, -1))

        # Row `view × count + index`.
        self.tokens = embedder.runtime.team.spread(tokens, torch.arange(self.count), dim=1).flatten(0, 1)

    def __call__(self, indices: Tensor, prompts: Prompts, view: int = 0) -> Tensor:
        batches = (
            self.tokens[view * self.count + batch] for batch in indices.split(self.embedder.batch_size)
        )
        return self.embedder.finish(batches, indices, prompts)
