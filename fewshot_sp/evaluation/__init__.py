"""Testing: each distinct image is embedded once, and episodes are gathers and batched products."""

from fewshot_sp.evaluation.comparison import compare
from fewshot_sp.evaluation.testing import evaluate
from fewshot_sp.evaluation.trial import Trial

__all__ = ["Trial", "compare", "evaluate"]
