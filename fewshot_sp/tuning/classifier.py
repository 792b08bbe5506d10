"""Image features against the features of learnt prompts."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from episodes.names import ImageClass
from fewshot_sp.text.knowledge import KnowledgeText


class PromptClassifier(nn.Module):
    def __init__(self, text: KnowledgeText, temperature: float, bias: float = 0) -> None:
        super().__init__()
        self.text, self.temperature, self.bias = text, temperature, bias
        self.projection: nn.Linear | None = None

    @torch.no_grad()
    def add_projection(self, centres: Tensor, ridge: float) -> None:
        """For encoders that share no space. It starts as a ridge regression of class centres on text."""
        vectors = F.normalize(self.text.encode(self.text.base_classes))
        inputs, targets = vectors - vectors.mean(dim=0), centres - centres.mean(dim=0)
        gram = inputs.T @ inputs + ridge * torch.eye(inputs.shape[1], device=inputs.device)
        weight = torch.linalg.solve(gram.cpu(), (inputs.T @ targets).cpu()).T.to(inputs.device)
        self.projection = nn.Linear(weight.shape[1], len(weight), device=weight.device)
        self.projection.weight.copy_(weight)
        self.projection.bias.copy_(centres.mean(dim=0) - weight @ vectors.mean(dim=0))

    def forward(self, features: Tensor, classes: Sequence[ImageClass]) -> Tensor:
        """(images, width) → (images, classes)"""
        return self.logits(features, self.text.encode(classes))

    def logits(self, features: Tensor, vectors: Tensor) -> Tensor:
        """The same, from the classes' text `vectors` (classes, text width)."""
        weights = F.normalize(vectors)
        if self.projection:
            weights = F.normalize(self.projection(weights))
        return F.normalize(features) @ weights.T / self.temperature + self.bias
