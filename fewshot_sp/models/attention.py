"""Which patches of an image a prompt favours, in the block where it enters."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from episodes.errors import UserError
from fewshot_sp.models.network import Network


@torch.no_grad()
def attention_maps(network: Network, images: Tensor, text: Tensor) -> Tensor:
    """(images, 1 + prompts, height, width), with no prompt and then with each.

    It is the class token's attention if there is one, or else the prompt token's, or else the patches' mean.
    """
    network = network.unmirrored()
    tokens, first = network.eval().trunk(images), network.backbone.leading_tokens
    count, maps = tokens.shape[1], []
    for vector in (None, *text):
        with _FirstAttention() as attention:
            network.tail(tokens, None if vector is None else vector.expand(len(images), -1))
        if (weights := attention.weights) is None:
            raise UserError(
                f"{network.model.backbone} has no attention after the prompt enters. Try --map emphasis."
            )
        askers = slice(1) if first else slice(count, None) if weights.shape[2] > count else slice(None)
        maps.append(weights[:, :, askers, first:count].mean(dim=(1, 2)))
    return _as_squares(maps)


def emphasis_maps(network: Network, images: Tensor, text: Tensor) -> Tensor:
    """(images, prompts, height, width): Grad-CAM of the cosine between the plain and the prompted feature.

    So a patch counts by how far more of it would turn the plain feature towards the prompted one.
    """
    network = network.unmirrored()
    with torch.no_grad():
        tokens = network.eval().trunk(images)
        targets = [network.tail(tokens, vector.expand(len(images), -1)) for vector in text]

    def patches(values: Tensor) -> Tensor:
        """An early stage has more than the backbone ends with."""
        return values[:, network.backbone.leading_tokens :] if values.ndim == 3 else values.flatten(2).mT

    if patches(tokens).shape[1] == 1:
        raise UserError(f"{network.model.backbone} takes its prompt after pooling, so it has no such map.")
    with torch.enable_grad():
        plain = network.tail(tokens.requires_grad_())
        slopes = [
            torch.autograd.grad(F.cosine_similarity(plain, target).sum(), tokens, retain_graph=True)[0]
            for target in targets
        ]
    scores = [
        (patches(tokens.detach()) * patches(slope).mean(dim=1, keepdim=True)).sum(dim=2) for slope in slopes
    ]
    return _as_squares([(score - score.mean(dim=1, keepdim=True)).relu() for score in scores])


MAPS = {"attention": attention_maps, "emphasis": emphasis_maps}


def _as_squares(maps: list[Tensor]) -> Tensor:
    """Each sums to 1."""
    shares = F.normalize(torch.stack(maps, dim=1), p=1, dim=2)
    return shares.unflatten(2, (math.isqrt(shares.shape[2]), -1))


class _FirstAttention(TorchFunctionMode):
    """Fused attention never forms its weights, so they are worked out from its inputs."""

    weights: Tensor | None = None  # (batch, heads, tokens, tokens)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.scaled_dot_product_attention and self.weights is None:
            query, key = args[:2]
            self.weights = (query @ key.mT / math.sqrt(query.shape[3])).softmax(dim=3)
        return function(*args, **(kwargs or {}))
