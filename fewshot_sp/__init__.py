"""Few-shot image recognition with semantic prompts."""

__version__ = "0.1.0"
