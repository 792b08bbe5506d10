"""Class names to vectors: CLIP, SBERT, GloVe, or a file of vectors."""

from fewshot_sp.text.source import FixedText, TextSource

__all__ = ["FixedText", "TextSource"]
