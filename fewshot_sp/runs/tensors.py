"""Weights on disk, with the checksums that tell when a file is damaged."""

import hashlib
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from episodes.cache import digest
from episodes.errors import UserError, first_line, some
from episodes.files import replacing

State = dict[str, Tensor]


def snapshot(module: nn.Module) -> State:
    contiguous = torch.contiguous_format
    return {
        key: value.to("cpu", copy=True, memory_format=contiguous)
        for key, value in module.state_dict().items()
    }


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def tensor_digest(*tensors: Tensor) -> str:
    content = hashlib.sha256()
    for tensor in tensors:
        content.update(f"{tensor.dtype}{tensor.shape}".encode())
        content.update(_bytes(tensor))
    return content.hexdigest()[:24]


def state_digest(state: Mapping[str, Tensor]) -> str:
    return digest({key: tensor_digest(value) for key, value in state.items()})


def _checksum(state: State, metadata: dict[str, str]) -> str:
    tensors = {key: (tuple(value.shape), zlib.crc32(_bytes(value))) for key, value in state.items()}
    return digest(tensors, metadata)


def save_weights(state: State, path: Path, metadata: dict[str, str]) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(save(state, metadata | {"checksum": _checksum(state, metadata)}))


def read_metadata(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise UserError(f"Cannot read the weights in {path}: {first_line(error)}.") from None


def read_weights(path: Path) -> State:
    metadata = read_metadata(path)
    state = load_file(path)
    if checksum := metadata.pop("checksum", None):
        is_whole = checksum == _checksum(state, metadata)
    else:  # Format 1 has no checksum, but no trained kernel or matrix is all zeros.
        matrices = (value for key, value in state.items() if key.startswith("network.") and value.ndim > 1)
        is_whole = all(matrix.any() and matrix.sum().isfinite() for matrix in matrices)
    if not is_whole:
        raise UserError(f"{path} is damaged: it no longer holds what was saved. Restore it from a copy.")
    return state


def under(state: State, prefix: str) -> State:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def load_strictly(module: nn.Module, state: State, origin: object) -> None:
    expected = module.state_dict()
    faults = {
        "lacks": [key for key in expected if key not in state],
        "also has": [key for key in state if key not in expected],
        "has another shape for": [
            f"{key} ({tuple(state[key].shape)}, not {tuple(value.shape)})"
            for key, value in expected.items()
            if key in state and state[key].shape != value.shape
        ],
    }
    if listing := "; it ".join(f"{fault} {some(keys, 3)}" for fault, keys in faults.items() if keys):
        raise UserError(
            f"{origin} does not fit the configured model: it {listing}. "
            "Check the backbone, the text encoder and the prompt.* settings."
        )
    module.load_state_dict(state)


def read_torch_file(path: Path) -> dict:
    try:
        if zipfile.is_zipfile(path):  # torch writes checksums, and does not read them.
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise zipfile.BadZipFile
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # Damaged pickles raise almost anything.
        reason = (
            "it holds more than tensors"
            if "Unsupported global" in str(error)
            else "it is damaged, or no checkpoint"
        )
        raise UserError(f"Cannot load {path}: {reason} ({type(error).__name__}).") from None
