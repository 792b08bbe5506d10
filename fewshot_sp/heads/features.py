"""What a head is given. A query's label is not among it."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class EpisodeFeatures(NamedTuple):
    support: Tensor  # (episodes, ways, shots × views, width), prompted where there is text
    query: Tensor  # (episodes, n, width), never prompted
    plain_support: Tensor  # As `support`, without the prompt
    text: Tensor | None  # (episodes, ways, text width)
    shots: int


Head = Callable[[EpisodeFeatures], Tensor]  # → (episodes, n, ways)
