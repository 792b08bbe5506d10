"""Settings: their schema, the named parts that they may choose, and their resolution. It imports no torch."""

from fewshot_sp.config.resolution import resolve_config, updated
from fewshot_sp.config.schema import Config

__all__ = ["Config", "resolve_config", "updated"]
