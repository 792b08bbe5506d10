"""What every trainable method is."""

from typing import Any, ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import ValidationError
from torch import Tensor, nn

from episodes.errors import UserError
from episodes.settings import Settings
from fewshot_sp.config.training import MetatrainSettings
from fewshot_sp.heads import Head, Support
from fewshot_sp.models import Network


class Setup(NamedTuple):
    """What a method is built from."""

    network: Network  # The learner holds its weights, and the method holds only its own.
    settings: MetatrainSettings
    text_width: int | None  # None without names.
    base_classes: int = 0  # How many training has.

    @property
    def patch_width(self) -> int:
        """Of the `patches` readout, which is not the pooled width where a backbone flattens or projects."""
        size, device = self.network.preprocessing.size, next(self.network.parameters()).device
        with torch.no_grad():
            return self.network.eval()(torch.zeros(1, 3, size, size, device=device), None, "patches").shape[2]


class Method(nn.Module, Head):
    """A head that is trained on episodes, together with the network. `fit` is its adaptation.

    `needs` says what it reads. With the `images` or `tokens` readout it runs the network or its tail itself.
    With any other its features do not depend on the episode, so that testing embeds each image once.
    """

    usual_scale = 1
    has_base_class_weights = False  # If so, `setup.base_classes` is stored with them.
    names: ClassVar[Literal["optional", "required", "impossible"]] = "optional"
    Options: ClassVar[Any] = None  # A `Settings` class, which turns `metatrain.options` into `self.options`.

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup, name = setup, setup.settings.method
        self.options: Any = self.Options and _checked(self.Options, setup.settings)
        if self.names == "required" and not setup.text_width:
            raise UserError(f"{name} builds its prototypes from class names. Name a --text-encoder.")
        if self.names == "impossible" and setup.text_width:
            raise UserError(
                f"{name} cannot use class names: it has no prototypes, and it adapts one network for the "
                "support and for the queries, which have no names. Pass --text-encoder none."
            )

    def loss(self, support: Support, query: Tensor, answers: Tensor) -> Tensor:
        """Of a batch of episodes, whose `query` (episodes, n, *feature) belong to the ways `answers`."""
        return F.cross_entropy(self.fit(support)(query).mT, answers)

    def default_head(self, shots: int | None, has_statistics: bool) -> str:
        """The head that `test` and `predict` use unless one is named. `predict` has no one count of shots."""
        return "method"


def _checked(options: type[Settings], settings: MetatrainSettings) -> Settings:
    try:
        return options.model_validate(settings.options)
    except ValidationError as error:
        faults = " ".join(f"{fault['loc'][0]}: {fault['msg']}." for fault in error.errors())
        known = ", ".join(options.model_fields) or "none"
        raise UserError(
            f"metatrain.options: {faults} The options of {settings.method} are: {known}."
        ) from None
