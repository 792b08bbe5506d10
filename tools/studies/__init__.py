"""The studies that `study.py` runs."""
