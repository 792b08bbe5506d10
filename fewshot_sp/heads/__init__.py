"""Support and query features to logits, for a batch of episodes."""

from fewshot_sp.heads.features import EpisodeFeatures, Head
from fewshot_sp.heads.linear import logistic, ridge
from fewshot_sp.heads.prototype import euclidean, prototype

__all__ = ["EpisodeFeatures", "Head", "euclidean", "logistic", "prototype", "ridge"]
