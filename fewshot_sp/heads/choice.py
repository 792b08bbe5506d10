"""The head that a name means."""

from episodes.errors import UserError
from fewshot_sp.config.registries import HEADS
from fewshot_sp.heads.interface import FunctionHead, Head


def named_head(name: str) -> Head:
    """One of ours, or a user's: a `Head`, a function of `EpisodeFeatures`, or a class that makes either."""
    found = HEADS.load(name)
    head = found() if isinstance(found, type) else found
    if not (isinstance(head, Head) or callable(head)):
        raise UserError(f"{name} is neither a fewshot_sp.heads.Head nor a function of EpisodeFeatures.")
    return head if isinstance(head, Head) else FunctionHead(head)
