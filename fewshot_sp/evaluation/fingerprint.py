"""What tells whether two results are of the same episodes."""

import hashlib

import torch
from torch import Tensor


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
