"""Methods that label an episode's queries together. Both assume that its classes are equally common.

`support` is (episodes, ways, examples, width) and `query` (episodes, n, width), all of unit length.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

TIM = {"steps": 50, "lr": 1e-3, "scale": 10.0, "cross_entropy": 1.0, "marginal": 1.0, "conditional": 0.1}
PT_MAP = {"steps": 10, "lr": 0.2, "sharpness": 10.0}
_SINKHORN_ROUNDS = 50


def tim(support: Tensor, query: Tensor) -> Tensor:
    """Transductive information maximisation (Boudiaf et al. 2020)."""
    _, ways, examples, _ = support.shape
    shown = ways * examples
    points = torch.cat([support.flatten(1, 2), query], dim=1).mT
    labels = torch.eye(ways, device=query.device).repeat_interleave(examples, dim=1)
    centres = support.mean(dim=2).requires_grad_()
    optimizer = torch.optim.Adam([centres], TIM["lr"], fused=True)
    with torch.enable_grad():
        for _ in range(int(TIM["steps"])):
            logs = (TIM["scale"] * F.normalize(centres, dim=2) @ points).log_softmax(dim=1)
            beliefs = logs[..., shown:].exp()
            marginal = beliefs.mean(dim=2)
            loss = (
                TIM["marginal"] * (marginal * marginal.log()).sum()
                - TIM["cross_entropy"] * (labels * logs[..., :shown]).sum() / shown
                - TIM["conditional"] * (beliefs * logs[..., shown:]).sum() / query.shape[1]
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return TIM["scale"] * query @ F.normalize(centres.detach(), dim=2).mT


def power_transform(features: Tensor) -> Tensor:
    """PT-MAP's square root, keeping the sign: a transformer's features, unlike a ReLU's, have one."""
    return F.normalize(features.sign() * features.abs().sqrt(), dim=-1)


def pt_map(support: Tensor, query: Tensor) -> Tensor:
    """Centres moved by optimal transport of the queries (Hu et al. 2021)."""
    centres, sums = support.mean(dim=2), support.sum(dim=2)
    for _ in range(int(PT_MAP["steps"])):
        plan = _transport(centres, query)
        target = (sums + plan @ query) / (support.shape[2] + plan.sum(dim=2, keepdim=True))
        centres = centres.lerp(target, PT_MAP["lr"])
    return _transport(centres, query).log().mT


def _transport(centres: Tensor, query: Tensor) -> Tensor:
    """(episodes, ways, n), by Sinkhorn's scaling: each query has one unit, and each class an equal share."""
    closeness = 2 * centres @ query.mT - centres.square().sum(dim=2, keepdim=True)
    plan = (PT_MAP["sharpness"] * closeness).softmax(dim=1)
    share = query.shape[1] / centres.shape[1]
    for _ in range(_SINKHORN_ROUNDS):
        plan /= plan.sum(dim=1, keepdim=True)
        plan *= share / plan.sum(dim=2, keepdim=True)
    return plan
