"""What the base and validation classes teach about a new class's centre.

The aligned head's parts are the plain mean, that mean denoised, the prompted mean, the centre predicted from
text, and the centre predicted from both. Base classes give the predictors and validation the blend.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewshot_sp.heads.interface import Support
from fewshot_sp.heads.space import class_spread, project, whitening_matrix

PARTS = ("plain", "denoised", "prompted", "text", "joint")
_WHITENINGS = (0, 0.25, 0.5)
_RIDGES = (0.3, 1.0, 3.0)


class BaseClasses(NamedTuple):
    features: Tensor  # (images, width), plain
    labels: Tensor
    text: Tensor | None  # (classes, text width)


Validation = Callable[[int], tuple[Support, Tensor, Tensor]]  # Shots → support, queries and their ways


class BaseStatistics(nn.Module):
    """They are fitted rather than trained, so each is a buffer."""

    mean: Tensor
    whitening: Tensor
    within: Tensor
    between: Tensor  # (2, width, width): how centres vary about zero, and about their text's prediction
    text_mean: Tensor
    text_map: Tensor
    shots: Tensor
    weights: Tensor  # (2, shot counts, parts): without text, and with it
    scales: Tensor  # (2, shot counts): inverse temperatures

    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        for name, value in state.items():
            self.register_buffer(name, value)
        self._gains: dict[tuple[bool, int], Tensor] = {}  # Every batch of episodes needs the same ones.

    def place(self, features: Tensor) -> Tensor:
        """Into the space where the prototypes are."""
        return project(features, self.mean, self.whitening)

    def from_text(self, text: Tensor) -> Tensor:
        return (F.normalize(text, dim=-1) - self.text_mean) @ self.text_map

    def parts(self, support: Support, shots: int) -> Tensor:
        """(episodes, ways, parts, width), for the classes that have that many shots."""
        plain = support.means(self.place(support.plain))
        parts = [plain, plain @ self._gain(shots, has_text=False)]
        if support.text is None:
            parts += [torch.zeros_like(plain)] * 3
        else:
            prior = self.from_text(support.text)
            joint = prior + (plain - prior) @ self._gain(shots, has_text=True)
            parts += [support.means(self.place(support.features)), F.normalize(prior, dim=-1), joint]
        return torch.stack(parts, dim=2)

    def _gain(self, shots: int, has_text: bool) -> Tensor:
        """How far a Gaussian centre's posterior moves towards the mean of some noisy examples."""
        if (has_text, shots) not in self._gains:
            between = self.between[int(has_text)].cpu()
            self._gains[has_text, shots] = torch.linalg.solve(between + self.within.cpu() / shots, between)
        return self._gains[has_text, shots].to(self.mean.device)

    def blend(self, shots: int, has_text: bool) -> tuple[Tensor, float]:
        """The weights and scale, interpolated in 1/shots. With endless shots the plain mean is all."""
        known = [0, *(1 / self.shots.flip(0).cpu())]
        rows = torch.cat([torch.eye(1, len(PARTS)), self.weights[int(has_text)].flip(0).cpu()])
        weights = [np.interp(1 / shots, known, column) for column in rows.T]
        scale = np.interp(1 / shots, known[1:], self.scales[int(has_text)].flip(0).cpu())
        return self.mean.new_tensor(weights), float(scale)

    def prototypes(self, support: Support) -> Tensor:
        """(episodes, ways, width). How far to trust a class's text depends on its own number of shots."""
        counts = support.shots
        if support.text is None:
            prototypes = self.mean.new_zeros(*counts.shape, len(self.mean))
        else:
            prototypes = self.from_text(support.text)
        for shots in counts[counts > 0].unique().tolist():
            blended = self.blend(shots, support.text is not None)[0] @ self.parts(support, shots)
            prototypes = torch.where(counts[..., None] == shots, blended, prototypes)
        return F.normalize(prototypes, dim=-1)


def fit_statistics(
    base: BaseClasses, validation: Validation, shots: Sequence[int], used: Sequence[str] = PARTS
) -> BaseStatistics:
    """Everything is on the CPU. `shots` are the counts to find weights for, in rising order."""
    probes = [validation(count) for count in sorted({shots[0], max(count for count in shots if count <= 5)})]

    def loss(whitening: float, ridge: float) -> float:
        head = BaseStatistics(_predictors(base, whitening, ridge))
        return sum(fit_blend(head, *probe, used).loss for probe in probes)

    whitening = min(_WHITENINGS, key=lambda power: loss(power, _RIDGES[1]))
    ridge = _RIDGES[1] if base.text is None else min(_RIDGES, key=lambda weight: loss(whitening, weight))
    state = _predictors(base, whitening, ridge)
    head = BaseStatistics(state)
    blends = [
        [fit_blend(head, given, query, answers, used) for given in (support._replace(text=None), support)]
        for support, query, answers in map(validation, shots)
    ]
    state["shots"] = torch.tensor(shots, dtype=torch.float32)
    state["weights"] = torch.stack([torch.stack([blend.weights for blend in pair]) for pair in blends], dim=1)
    state["scales"] = torch.tensor([[blend.scale for blend in pair] for pair in blends]).T.contiguous()
    return BaseStatistics(state)


class Blend(NamedTuple):
    weights: Tensor
    scale: float
    loss: float


def fit_blend(
    head: BaseStatistics, support: Support, query: Tensor, answers: Tensor, used: Sequence[str]
) -> Blend:
    """The positive weights, and the scale, with the least cross-entropy."""
    parts = head.parts(support, int(support.shots.max()))
    mask = torch.tensor([name in used for name in PARTS]) & parts[0, 0].any(dim=1)
    dots, grams = torch.einsum("eqd,ewpd->ewqp", head.place(query), parts), parts @ parts.mT
    free = torch.zeros(len(PARTS) + 1, requires_grad=True)

    def unpack() -> tuple[Tensor, Tensor]:
        return free[1:].masked_fill(~mask, -torch.inf).softmax(dim=0), 10 * free[0].exp()

    def loss() -> Tensor:
        weights, scale = unpack()
        logits = scale * (dots @ weights) / (grams @ weights @ weights).sqrt()[..., None]
        # The penalty keeps it finite even when all is right.
        value = F.cross_entropy(logits, answers) + 1e-4 * free.square().sum()
        free.grad = torch.autograd.grad(value, free)[0]
        return value.detach()

    with torch.enable_grad():
        torch.optim.LBFGS([free], max_iter=30, tolerance_change=1e-6, line_search_fn="strong_wolfe").step(
            loss
        )
        final = loss().item()
    weights, scale = unpack()
    return Blend(weights.detach(), scale.item(), final)


def _predictors(base: BaseClasses, whitening: float, ridge: float) -> dict[str, Tensor]:
    units, members = F.normalize(base.features), F.one_hot(base.labels).T.float()
    state = {
        "mean": units.mean(dim=0),
        "whitening": whitening_matrix(class_spread(units, members)[1], whitening),
    }
    centres, within = class_spread(project(units, **state), members)
    text = torch.zeros(len(centres), 1) if base.text is None else F.normalize(base.text)
    centred = text - text.mean(dim=0)
    inverse = torch.linalg.inv(centred @ centred.T + ridge * torch.eye(len(text)))
    # Ridge regression's leave-one-out errors have a closed form, and they are what a new class can expect.
    errors = inverse @ centres / inverse.diagonal()[:, None]
    between = torch.stack([rows.T @ rows / len(rows) for rows in (centres, errors)])
    text_map = centred.T @ inverse @ centres
    return state | {"within": within, "between": between, "text_mean": text.mean(dim=0), "text_map": text_map}
