"""The centred, partly whitened space in which the aligned head and `fsp predict` compare features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class FittedSpace(nn.Module):
    """Holds statistics that were fitted rather than trained, each as a buffer."""

    mean: Tensor
    whitening: Tensor

    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        for name, value in state.items():
            self.register_buffer(name, value)

    def space(self, features: Tensor) -> Tensor:
        """Centred, shrunk where one class's images differ, and of unit length."""
        return project(features, self.mean, self.whitening)


def project(features: Tensor, mean: Tensor, whitening: Tensor) -> Tensor:
    return F.normalize((F.normalize(features, dim=-1) - mean) @ whitening, dim=-1)


def class_spread(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's centre, and the covariance about those centres, made invertible."""
    members = F.one_hot(labels).T.to(features.dtype)
    centres = members @ features / members.sum(dim=1, keepdim=True).clamp(min=1)
    deviations = features - centres[labels]
    covariance = deviations.T @ deviations / len(features)
    return centres, covariance + (0.01 * covariance.diagonal().mean() + 1e-8) * torch.eye(len(covariance))


def whitening_matrix(covariance: Tensor, power: float) -> Tensor:
    """Half the covariance is taken to be isotropic, so that no faint direction is blown up."""
    variances, directions = torch.linalg.eigh(covariance)
    return directions * (variances / variances.mean() + 1) ** -power @ directions.T
