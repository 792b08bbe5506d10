"""CPKP (Li et al. 2023): prompts that draw on a knowledge graph, pruned of what misleads."""

from fewshot_sp.text.knowledge.facts import KnowledgeBase
from fewshot_sp.text.knowledge.source import KnowledgeText

__all__ = ["KnowledgeBase", "KnowledgeText"]
