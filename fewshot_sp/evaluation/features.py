"""Features of images, computed once and kept."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from episodes.cache import cache_dir, digest
from episodes.image_set import ImageSet
from episodes.loader import Loader
from episodes.progress import progress
from episodes.settings import Augmentation
from fewshot_sp import __version__
from fewshot_sp.models import Network
from fewshot_sp.models.weights import save_weights, state_digest, tensor_digest
from fewshot_sp.runtime import Runtime

Prompts = Sequence[Tensor | None]  # Each is one text vector for each class, or None for the plain network.


def prompts_for(text: Tensor | None) -> Prompts:
    """The first gives plain features, and the last prompted ones."""
    return [None] if text is None else [None, text]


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

    def finish(self, tokens: Iterable[Tensor], indices: Tensor, prompts: Prompts) -> Tensor:
        return tail_features(self.network, self.runtime, tokens, self.labels[indices], prompts)

    def __call__(self, indices: Tensor, prompts: Prompts, view: int = 0) -> Tensor:
        return self.runtime.team.spread(
            lambda mine: self.finish(self.tokens(mine, view), mine, prompts), indices, dim=1
        )


@torch.no_grad()
def tail_features(
    network: Network, runtime: Runtime, tokens: Iterable[Tensor], labels: Tensor, prompts: Prompts
) -> Tensor:
    """(prompts, images, features), from batches of `tokens`. An image is prompted with its own class."""
    network.eval()
    features, start = torch.empty(len(prompts), len(labels), network.width, device=runtime.device), 0
    for batch in tokens:
        part = slice(start, start := start + len(batch))
        with runtime.autocast():
            for out, text in zip(features, prompts, strict=True):
                out[part] = network.tail(batch, None if text is None else text[labels[part]])
    return features


class TrunkCache:
    """An `Embedder` whose trunk is frozen, with its output for some views of every image in memory."""

    def __init__(self, embedder: Embedder, views: int = 1) -> None:
        self.embedder, self.count = embedder, len(embedder.images)

        def tokens(view: int) -> Tensor:
            return embedder.runtime.team.spread(
                lambda mine: torch.cat(list(embedder.tokens(mine, view))), torch.arange(self.count)
            )

        self.tokens = torch.cat([tokens(view) for view in range(views)])  # Row `view × count + index`.

    def __call__(self, indices: Tensor, prompts: Prompts, view: int = 0) -> Tensor:
        batches = (
            self.tokens[view * self.count + batch] for batch in indices.split(self.embedder.batch_size)
        )
        return self.embedder.finish(batches, indices, prompts)


class FeatureCache:
    """An `Embedder` of fixed weights, behind files that hold whichever images were asked for so far."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder, self.team = embedder, embedder.runtime.team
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
        # Only the first process keeps files, so all agree on what is missing.
        stored = self.team.lead(lambda: [self._read(file) for file in files])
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

    def _extend(
        self, file: Path, known: Tensor, old: Tensor, indices: Tensor, new: Tensor
    ) -> tuple[Tensor, Tensor]:
        fresh = ~torch.isin(indices, known)
        known, order = torch.cat([known, indices[fresh]]).sort()
        features = torch.cat([old, new[fresh]])[order]
        self.team.lead(lambda: save_weights({"indices": known, "features": features}, file))
        return known, features
