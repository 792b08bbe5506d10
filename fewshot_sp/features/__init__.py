"""The only code that turns images into features, and its cache."""

from fewshot_sp.features.cache import FeatureCache
from fewshot_sp.features.embedder import Embed, Embedder, Prompts, TrunkCache, prompts_for
from fewshot_sp.features.shared_trunks import shared_trunks

__all__ = ["Embed", "Embedder", "FeatureCache", "Prompts", "TrunkCache", "prompts_for", "shared_trunks"]
