"""The Semantic Prompt authors' checkpoints."""

import re
from pathlib import Path

from torch import Tensor

from episodes.errors import UserError
from fewshot_sp.models.network import Network
from fewshot_sp.models.visformer import Visformer
from fewshot_sp.runs.tensors import State, read_torch_file

_PROMPT = {"t2i": "prompt.spatial", "t2i2": "prompt.channel.project", "se_block": "prompt.channel.mlp"}
_BACKBONE = {
    r"(stem|stage1)\..*": r"\g<0>",
    r"pos_embed(\d)": r"embed\1.position",
    r"patch_embed(\d)\.(.*)": r"embed\1.patches.\2",
    r"(stage\d)\.(\d+)\.(norm\d)\.(.*)": r"\1_\2.\3.norm.\4",
    r"(stage\d)\.(\d+)\.attn\.(qkv|proj)\.weight": r"\1_\2.\3",
    r"(stage\d)\.(\d+)\.mlp\.conv1\.weight": r"\1_\2.expand",
    r"(stage\d)\.(\d+)\.mlp\.conv3\.weight": r"\1_\2.reduce",
    r"norm\.(.*)": r"norm.norm.\1",
}


def read_authors_checkpoint(path: Path, network: Network) -> State:
    """The checkpoint's weights under `network`'s names. Unknown keys stay, for loading to refuse."""
    if not isinstance(network.backbone, Visformer):
        raise UserError(f"{path} can only hold a Visformer, not {network.model.backbone}.")
    checkpoint = read_torch_file(path)
    theirs = checkpoint.get("state_dict", checkpoint)
    if not isinstance(theirs, dict) or not all(isinstance(value, Tensor) for value in theirs.values()):
        raise UserError(f"{path} has no `state_dict` of tensors.")

    def rename(key: str) -> str:
        module, _, rest = key.partition(".")
        if module in _PROMPT:
            return f"{_PROMPT[module]}.{'0.weight' if rest == 'weight' else rest}"
        for pattern, ours in _BACKBONE.items():
            if match := re.fullmatch(pattern, key.replace(".bn.", ".")):
                return f"backbone.layers.{match.expand(ours)}"
        return f"backbone.{key}"

    # The classifier is for base classes only, and channel-only checkpoints carry a `t2i` that they never use.
    unused = r"(head|t2i)\." if network.settings.interaction == "channel" else r"head\."
    return {rename(key): value for key, value in theirs.items() if not re.match(unused, key)}
