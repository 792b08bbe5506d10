"""One episode of a test, with its mistakes."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from episodes.errors import UserError
from fewshot_sp.evaluation import Trial
from fewshot_sp.figures.sheet import contact_sheet


def episode_figure(
    run: str | Path, number: int = 1, *, settings: Mapping[str, Any] | None = None, device: str = "auto"
) -> Figure:
    """Episode `number`, from 1, of those that `fsp test` scores with that `run`, `settings` and `device`."""
    trial = Trial.prepare(run, settings, device)
    if not 1 <= number <= trial.test.episodes:
        raise UserError(f"The test has episodes 1 to {trial.test.episodes}, and no episode {number}.")
    episode = next(itertools.islice(trial.batches(1), number - 1, None))
    guesses = trial.features(episode.support, episode.query).logits(episode, trial.head)[0].argmax(dim=1)
    wrong = (guesses != episode.answers[0]).sum()
    title = f"{trial.description(episode)}, episode {number}: {wrong} of {len(guesses)} queries mistaken"
    return contact_sheet(trial.images, episode, guesses, title)
