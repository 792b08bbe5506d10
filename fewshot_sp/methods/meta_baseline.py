"""Meta-Baseline (Chen et al. 2021): cosines to each class's mean, after pre-training on all base classes."""

from episodes.settings import Settings
from fewshot_sp.heads import Classify, Support
from fewshot_sp.heads.prototype import cosine
from fewshot_sp.methods.method import Method


class MetaBaseline(Method):
    Options = Settings

    def fit(self, support: Support) -> Classify:
        prototypes = support.means(support.features)
        return lambda query: cosine(prototypes, query) / self.setup.settings.temperature

    def default_head(self, shots: int | None, has_statistics: bool) -> str:
        return "prototype"
