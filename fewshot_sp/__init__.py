"""Few-shot image recognition with semantic prompts."""

__version__ = "0.4.0"


def __getattr__(name: str) -> object:
    """Imported on first use, so that the command line starts without torch."""
    if name != "FewShotClassifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fewshot_sp.prediction.estimator import FewShotClassifier

    return FewShotClassifier
