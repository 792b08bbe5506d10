"""What tells whether two results are of the same episodes, and of the same training."""

import hashlib
from contextlib import suppress

import torch
from torch import Tensor

from episodes.cache import digest
from episodes.errors import UserError
from episodes.files import read_json
from fewshot_sp.config.schema import span_text
from fewshot_sp.runs.folder import Run, Stage, find_stages
from fewshot_sp.runs.tensors import read_weights, state_digest, under


class EpisodesFingerprint:
    """A hash of all the support indices and then all the query indices, which may arrive in parts."""

    def __init__(self, episodes: int) -> None:
        self.episodes, self._role, self._hash = episodes, "", hashlib.sha256()

    def add(self, role: str, indices: Tensor) -> None:
        if role != self._role:
            self._role = role
            self._hash.update(f"{indices.dtype}{torch.Size([self.episodes, *indices.shape[1:]])}".encode())
        self._hash.update(indices.numpy().tobytes())

    def __str__(self) -> str:
        return self._hash.hexdigest()[:24]


def training_shots(stage: Stage) -> str | None:
    """Of a meta-training's episodes, as they are typed."""
    return (
        span_text(stage.config().metatrain.model_dump(), "shots") if stage.path.name == "metatrain" else None
    )


def training_recipe(stage: Stage) -> tuple[str, list[int]]:
    """A digest that runs share if they differ only in seeds and shots, and each stage's seed on the way."""
    config, record, own_start = stage.config(), stage.record(), Run(stage.path.parent).pretrain
    start: tuple[str | None, list[int]] = record.init_digest, []
    if record.init_digest:
        with suppress(UserError):  # The start is a checkpoint, or is gone.
            earlier = find_stages(record.init)[0] if record.init else own_start
            weights = under(read_weights(earlier.require_weights().weights), "network.backbone.")
            if earlier != stage and state_digest(weights) == record.init_digest:
                start = training_recipe(earlier)
    settings = config.model_dump(mode="json", exclude={"seed", "compile", "data", "test", "tune"})
    del settings["metatrain"]["shots"], settings["metatrain"]["max_shots"]
    steps = read_json(stage.summary)["steps"] if stage.summary.is_file() else None
    data = record.data_fingerprint, record.names_digest, record.validated
    return digest(stage.path.name, settings, steps, data, start[0]), [*start[1], config.seed]
