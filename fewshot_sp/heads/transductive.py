"""Methods that label an episode's queries together. Both assume that its classes are equally common.

`support.features` and `query` (episodes, n, width) are of unit length.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from episodes.errors import UserError
from fewshot_sp.heads.interface import Classify, Head, Support
from fewshot_sp.heads.prototype import Prototype

TIM = {"steps": 50, "lr": 1e-3, "scale": 10.0, "cross_entropy": 1.0, "marginal": 1.0, "conditional": 0.1}
PT_MAP = {"steps": 10, "lr": 0.2, "sharpness": 10.0}
_SINKHORN_ROUNDS = 50


class Transductive(Head):
    """Refines another head's prototypes by `tim` or `pt-map`."""

    def __init__(self, start: Head, method: str) -> None:
        if not isinstance(start, Prototype):
            raise UserError(
                "--transductive refines prototypes. Use it with --head prototype, aligned or simpleshot."
            )
        self.start, self.needs = start, start.needs._replace(examples=True)
        self.solve, self.scaled = (tim, _unit) if method == "tim" else (pt_map, power_transform)

    def fit(self, support: Support) -> Classify:
        points, place = self.start.points(support)
        placed = support._replace(features=self.scaled(points))
        return lambda query: self.solve(placed, self.scaled(place(query)))


def _unit(features: Tensor) -> Tensor:
    return F.normalize(features, dim=-1)


def tim(support: Support, query: Tensor) -> Tensor:
    """Transductive information maximisation (Boudiaf et al. 2020)."""
    labels, count = support.members, support.labels.shape[1]
    shares = labels / labels.sum(dim=(1, 2), keepdim=True)
    points = torch.cat([support.features, query], dim=1).mT
    centres = support.means(support.features).requires_grad_()
    optimizer = torch.optim.Adam([centres], TIM["lr"], fused=True)
    with torch.enable_grad():
        for _ in range(int(TIM["steps"])):
            logs = (TIM["scale"] * F.normalize(centres, dim=2) @ points).log_softmax(dim=1)
            beliefs = logs[..., count:].exp()
            marginal = beliefs.mean(dim=2)
            loss = (
                TIM["marginal"] * (marginal * marginal.log()).sum()
                - TIM["cross_entropy"] * (shares * logs[..., :count]).sum()
                - TIM["conditional"] * (beliefs * logs[..., count:]).sum() / query.shape[1]
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return TIM["scale"] * query @ F.normalize(centres.detach(), dim=2).mT


def power_transform(features: Tensor) -> Tensor:
    """PT-MAP's square root, keeping the sign: a transformer's features, unlike a ReLU's, have one."""
    return F.normalize(features.sign() * features.abs().sqrt(), dim=-1)


def pt_map(support: Support, query: Tensor) -> Tensor:
    """Centres moved by optimal transport of the queries (Hu et al. 2021)."""
    centres, counts = support.means(support.features), support.members.sum(dim=2, keepdim=True)
    sums = counts * centres
    for _ in range(int(PT_MAP["steps"])):
        plan = _transport(centres, query)
        target = (sums + plan @ query) / (counts + plan.sum(dim=2, keepdim=True))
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
