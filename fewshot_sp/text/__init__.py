"""Class names to vectors. Nothing downstream knows which source it has."""

from fewshot_sp.text.encoders import SentenceEncoder
from fewshot_sp.text.source import FixedText, TextRecipe, TextSource, text_source

__all__ = ["FixedText", "SentenceEncoder", "TextRecipe", "TextSource", "text_source"]
