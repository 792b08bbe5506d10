"""Semantic Prompt (Chen et al. 2023): a prototype is the mean of support features that its name prompted."""

from episodes.settings import Settings
from fewshot_sp.heads import Classify, Support
from fewshot_sp.heads.prototype import METRICS
from fewshot_sp.methods.method import Method


class SemanticPrompt(Method):
    Options = Settings

    def fit(self, support: Support) -> Classify:
        settings, prototypes = self.setup.settings, support.means(support.features)
        return lambda query: METRICS[settings.metric](prototypes, query) / settings.temperature

    def default_head(self, shots: int | None, has_statistics: bool) -> str:
        if has_statistics:
            return "aligned"
        if self.setup.settings.metric == "euclidean":
            return "euclidean"
        if shots is None:
            return "whitened"
        return "prototype" if shots == 1 else "logistic"  # The published protocol.
