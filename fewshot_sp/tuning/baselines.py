"""The methods that tune no prompt: the names alone, and any head."""

import functools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from episodes.errors import UserError
from episodes.names import ImageClass
from fewshot_sp.config.registries import HEADS
from fewshot_sp.config.text import TUNING_METHODS, TuneSettings
from fewshot_sp.heads import Head
from fewshot_sp.heads.adapters import ProLIP, TipAdapter
from fewshot_sp.heads.linear import Logistic
from fewshot_sp.heads.scoring import FeatureTable, fitted
from fewshot_sp.text.encoders import encode_sentences
from fewshot_sp.tuning.features import Features
from fewshot_sp.tuning.task import Candidate, Task

# Each searched head, with the settings that validation images choose among. The first serves without them.
SEARCHES: dict[str, tuple[Callable[..., Head], list[dict[str, float]]]] = {
    "linear-probe": (Logistic, [{"c": 10.0**power} for power in sorted(range(-6, 7), key=abs)]),
    "tip-adapter": (
        TipAdapter,
        [{"alpha": alpha, "beta": beta} for alpha in (1, 0.3, 3, 10, 30) for beta in (5.5, 1, 2, 10, 20, 50)],
    ),
}
_QUERIES_AT_ONCE = 1024


def zero_shot(features: Features, model: str, sentences: Sequence[str], classes: int) -> Candidate:
    """Each class has as many of the `sentences`, in order, and their mean vector stands for it."""
    vectors = F.normalize(torch.from_numpy(encode_sentences(model, sentences, features.runtime.precision)))
    weights = F.normalize(vectors.unflatten(0, (classes, -1)).mean(dim=1)).to(features.runtime.device)
    space = features.learner.space(Head.needs)
    assert space.temperature
    weights /= space.temperature
    return Candidate(lambda indices, group: F.normalize(features(indices)) @ weights[group].T + space.bias)


class TunedHead:
    """The head that `tune.method` names, given what it needs."""

    def __init__(
        self, features: Features, task: Task, classes: Sequence[ImageClass], tune: TuneSettings
    ) -> None:
        name, learner = tune.method, features.learner
        if name not in SEARCHES and name not in HEADS and name not in HEADS.others:
            raise UserError(
                f'There is no method "{name}". Choose from {", ".join(TUNING_METHODS)}, {HEADS.choices}.'
            )
        self.make, self.grid = SEARCHES.get(name) or (functools.partial(learner.named_head, name), [{}])
        head = self.make()
        self.needs = learner.needs(head, tune.views or (1 if name == "linear-probe" else None))
        if self.needs.base_statistics:
            raise UserError(f"The {name} head needs a run's base classes, and `fsp tune` has none.")
        self.task, self.embed, self.space = (
            task,
            features.embed(self.needs.readout),
            learner.space(self.needs),
        )
        self.text = learner.class_vectors(classes, self.needs, features.runtime.precision)
        # The adapters can rank names among themselves, though not against classes that have examples.
        ranks_names = not self.needs.examples or isinstance(head, TipAdapter | ProLIP)
        if len(task.groups) > 1 and (self.text is None or not ranks_names):
            raise UserError(f"New classes have no examples, and {name} cannot place them by name here.")

    def candidates(self, seed: int, search: bool) -> list[Candidate]:
        """For the seed's shots, at each searched setting or at just the first."""
        shots, labels = self.task.within(self.task.train(seed).flatten(), self.task.base)
        table = FeatureTable.of(self.embed, shots, shots, self.text, self.needs, self.space)

        def candidate(settings: dict[str, float]) -> Candidate:
            def logits(indices: Tensor, group: slice) -> Tensor:
                # Fitted for each group, so that the base classes' answers owe nothing to the new names.
                support = table.support(shots[None], labels[None], torch.arange(group.stop)[None])
                classify = fitted(self.make(**settings), support)
                queries = (self.embed(part, [None], 0) for part in indices.split(_QUERIES_AT_ONCE))
                return torch.cat([classify(query)[0, :, group] for query in queries])

            return Candidate(logits, settings)

        return list(map(candidate, self.grid if search else self.grid[:1]))
