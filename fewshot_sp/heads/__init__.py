"""A head is fitted to a support set and gives a classifier, for a batch of episodes at once."""

from fewshot_sp.heads.interface import Classify, EpisodeFeatures, FunctionHead, Head, Needs, Space, Support

__all__ = ["Classify", "EpisodeFeatures", "FunctionHead", "Head", "Needs", "Space", "Support"]
