"""A run's folder, its provenance, and which weights a name means."""

from fewshot_sp.runs.folder import DEFAULT_RUN, STAGES, Run, Stage, StageRecord, find_stages, versions

__all__ = ["DEFAULT_RUN", "STAGES", "Run", "Stage", "StageRecord", "find_stages", "versions"]
