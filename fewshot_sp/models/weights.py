"""Weights on disk: our safetensors files, and the Semantic Prompt authors' checkpoints."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from episodes.cache import digest, replacing
from episodes.errors import UserError, first_line, some
from episodes.settings import Preprocessing
from fewshot_sp.models.network import Network

State = dict[str, Tensor]

_AUTHORS_PROMPT = {
    "t2i": "prompt.spatial",
    "t2i2": "prompt.channel.project",
    "se_block": "prompt.channel.mlp",
}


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


def save_weights(state: State, preprocessing: Preprocessing, path: Path) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(save(state, metadata={"preprocessing": preprocessing.model_dump_json()}))


def read_weights(path: Path) -> State:
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise UserError(f"Cannot read the weights in {path}: {first_line(error)}.") from None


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


def read_authors_checkpoint(path: Path, network: Network) -> State:
    """The checkpoint's weights under `network`'s names. Unknown keys stay, for loading to refuse."""
    checkpoint = read_torch_file(path)
    theirs = checkpoint.get("state_dict", checkpoint)
    if not isinstance(theirs, dict) or not all(isinstance(value, Tensor) for value in theirs.values()):
        raise UserError(f"{path} has no `state_dict` of tensors.")

    def rename(key: str) -> str:
        module, _, rest = key.partition(".")
        if module in _AUTHORS_PROMPT:
            return f"{_AUTHORS_PROMPT[module]}.{'0.weight' if rest == 'weight' else rest}"
        return "backbone." + network.backbone.timm_keys.get(key.replace(".bn.", "."), key)

    # The classifier is for base classes only, and channel-only checkpoints carry a `t2i` that they never use.
    unused = r"(head|t2i)\." if network.settings.interaction == "channel" else r"head\."
    return {rename(key): value for key, value in theirs.items() if not re.match(unused, key)}
