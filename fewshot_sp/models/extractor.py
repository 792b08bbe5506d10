"""What evaluation asks of anything that turns images into features."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from episodes.settings import Preprocessing


class Extractor(nn.Module, ABC):
    preprocessing: Preprocessing
    width: int

    @abstractmethod
    def trunk(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def tail(self, tokens: Tensor, text: Tensor | None = None) -> Tensor: ...

    @abstractmethod
    def structure(self) -> object:
        """All that decides the features besides weights and preprocessing, as plain data for cache keys."""

    def forward(self, images: Tensor, text: Tensor | None = None) -> Tensor:
        return self.tail(self.trunk(images), text)
