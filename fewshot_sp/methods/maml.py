"""MAML (Finn et al. 2017): weights from which a few gradient steps on the support classify the queries.

Its classifier starts as ANIL's does. Unless `metatrain.tune` is `backbone`, it adapts only the tail.
"""

import functools
from collections.abc import Callable

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.func import grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from fewshot_sp.heads import Classify, Needs, Support
from fewshot_sp.methods.anil import Anil, linear, targets
from fewshot_sp.methods.fixed_norm import FixedNorm, Weights
from fewshot_sp.methods.method import Setup
from fewshot_sp.models.backbone import Backbone
from fewshot_sp.runtime import Runtime

Adapted = tuple[Weights, Tensor]  # The network's weights, and the classifier.

# Batched episodes need grouped convolutions, which on these devices lose the fast channels-last layout.
ONE_EPISODE_AT_A_TIME = {"cpu"}


class Maml(Anil):
    names = "impossible"

    class Options(Anil.Options):
        lr: PositiveFloat = 0.01

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.start = 0 if setup.settings.tune == "backbone" else setup.network.cut
        self.needs = Needs(readout="tokens" if self.start else "images")

    def fit(self, support: Support) -> Classify:
        body, inputs = _Body(self.setup.network.backbone, self.start).eval(), support.features
        norm, runtime = FixedNorm(body), Runtime(inputs.device, support.space.precision)

        def embed(run: Callable[..., Tensor], *arguments: object) -> Tensor:
            # Fused attention has no second derivative.
            with runtime.autocast(), sdpa_kernel(SDPBackend.MATH):
                return run(*arguments).to(inputs.dtype)

        def logits(adapted: Adapted, images: Tensor) -> Tensor:
            return linear(embed(norm.run, adapted[0], images), adapted[1])

        def inner_loss(adapted: Adapted, images: Tensor, shares: Tensor) -> Tensor:
            return -(logits(adapted, images).log_softmax(dim=1) * shares).sum()

        def adapt(classifier: Tensor, images: Tensor, shares: Tensor) -> Adapted:
            weights = start
            for _ in range(done, self.steps):
                with torch.set_grad_enabled(self.training and not self.options.first_order):
                    gradients, slope = grad(inner_loss)((weights, classifier), images, shares)
                weights = {name: self.stepped(weight, gradients[name]) for name, weight in weights.items()}
                classifier = self.stepped(classifier, self.way_ratio(support) * slope)
            return weights, classifier

        start = {name: weight if self.training else weight.detach() for name, weight in body.adapted()}
        if self.training and not self.start:
            features = embed(norm.measure, start, inputs.flatten(0, 1), support.labels.flatten() >= 0)
        else:
            features = embed(norm.run, start, inputs.flatten(0, 1))
        # No gradient passes a classifier of zeros, so its first step leaves the network as it is.
        done = 0 if self.options.learn_classifier else 1
        classifiers = self.fit_classifier(support, features.unflatten(0, support.labels.shape), done)
        if inputs.device.type not in ONE_EPISODE_AT_A_TIME:
            return functools.partial(vmap(logits), vmap(adapt)(classifiers, inputs, targets(support)))
        each = list(map(adapt, classifiers, inputs, targets(support)))
        return lambda query: torch.stack(list(map(logits, each, query)))


class _Body(nn.Module):
    """A backbone, from one of its layers on."""

    def __init__(self, backbone: Backbone, start: int) -> None:
        super().__init__()
        self.backbone, self.start = backbone, start

    def adapted(self) -> list[tuple[str, nn.Parameter]]:
        chosen = set((self.backbone.layers[self.start :] if self.start else self.backbone).parameters())
        return [(name, weight) for name, weight in self.named_parameters() if weight in chosen]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.backbone.pool(self.backbone.layers[self.start :](inputs))
