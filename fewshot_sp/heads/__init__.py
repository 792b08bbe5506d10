"""Support and query features to logits, for a batch of episodes.

A head takes support (episodes, ways, examples, width) and queries (episodes, n, width), and returns
(episodes, n, ways). It is never given a query's label.
"""

from collections.abc import Callable

from torch import Tensor

from fewshot_sp.heads.logistic import logistic
from fewshot_sp.heads.prototype import prototype

Head = Callable[[Tensor, Tensor], Tensor]

HEADS: dict[str, Head] = {"prototype": prototype, "logistic": logistic}
