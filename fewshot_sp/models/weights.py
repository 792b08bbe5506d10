"""Weights on disk."""

import hashlib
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


def tensor_digest(*tensors: Tensor) -> str:
    content = hashlib.sha256()
    for tensor in tensors:
        content.update(f"{tensor.dtype}{tensor.shape}".encode() + tensor.detach().cpu().numpy().tobytes())
    return content.hexdigest()[:24]


def state_digest(state: Mapping[str, Tensor]) -> str:
    return digest({key: tensor_digest(value) for key, value in state.items()})


def save_weights(state: State, path: Path, metadata: dict[str, str] | None = None) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(save(state, metadata))


def read_metadata(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise UserError(f"Cannot read the weights in {path}: {first_line(error)}.") from None


def read_weights(path: Path) -> State:
    read_metadata(path)  # Which names what is wrong with a damaged file.
    return load_file(path)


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
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # Damaged pickles raise almost anything.
        reason = "it holds more than tensors" if "Unsupported global" in str(error) else "it is no checkpoint"
        raise UserError(f"Cannot load {path}: {reason} ({type(error).__name__}).") from None
