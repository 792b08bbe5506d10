"""Prototypical networks (Snell et al. 2017): squared distances to each class's mean."""

from episodes.settings import Settings
from fewshot_sp.heads import Classify, Support
from fewshot_sp.heads.prototype import euclidean
from fewshot_sp.methods.method import Method


class ProtoNet(Method):
    Options = Settings

    def fit(self, support: Support) -> Classify:
        prototypes = support.means(support.features)
        return lambda query: euclidean(prototypes, query) / self.setup.settings.temperature

    def default_head(self, shots: int | None, has_statistics: bool) -> str:
        return "euclidean"
