"""Centring and partial whitening, which several heads share."""

import torch
import torch.nn.functional as F
from torch import Tensor


def project(features: Tensor, mean: Tensor, whitening: Tensor) -> Tensor:
    """Centred, shrunk where one class's images differ, and of unit length."""
    return F.normalize((F.normalize(features, dim=-1) - mean) @ whitening, dim=-1)


def class_spread(features: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's centre, and the covariance about those centres, made invertible.

    `features` is (..., n, width), and `members` (..., classes, n) is one where an example is of a class.
    """
    centres = members @ features / members.sum(dim=-1, keepdim=True).clamp(min=1)
    deviations = (features - members.mT @ centres) * members.sum(dim=-2)[..., None]
    covariance = deviations.mT @ deviations / members.sum(dim=(-1, -2), keepdim=True)
    floor = 0.01 * covariance.diagonal(dim1=-1, dim2=-2).mean(dim=-1)[..., None, None] + 1e-8
    return centres, covariance + floor * torch.eye(features.shape[-1], device=features.device)


def whitening_matrix(covariance: Tensor, power: float) -> Tensor:
    """Half the covariance is taken to be isotropic, so that no faint direction is blown up."""
    variances, directions = torch.linalg.eigh(covariance)
    shrinkage = (variances / variances.mean(dim=-1, keepdim=True) + 1) ** -power
    return directions * shrinkage[..., None, :] @ directions.mT
