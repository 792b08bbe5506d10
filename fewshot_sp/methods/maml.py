"""MAML (Finn et al. 2017): weights from which a few gradient steps on the support classify the queries.

Its classifier starts as ANIL's does. Unless `metatrain.tune` is `backbone`, it adapts only the tail.
"""

import functools

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from fewshot_sp.heads import Classify, Needs, Support
from fewshot_sp.methods.anil import Anil, linear, targets
from fewshot_sp.methods.fixed_norm import FixedNorm
from fewshot_sp.methods.method import Setup
from fewshot_sp.models.backbone import Backbone

Weights = dict[str, Tensor]


class Maml(Anil):
    names = "impossible"

    class Options(Anil.Options):
        lr: PositiveFloat = 0.01

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.start = 0 if setup.settings.tune == "backbone" else setup.network.cut
        self.needs = Needs(readout="tokens" if self.start else "images")

    def fit(self, support: Support) -> Classify:
        body, norm = _Body(self.setup.network.backbone, self.start).eval(), FixedNorm()

        def embed(weights: Weights, inputs: Tensor) -> Tensor:
            with norm, sdpa_kernel(SDPBackend.MATH):  # Fused attention has no second derivative.
                return functional_call(body, weights, inputs, tie_weights=False)

        def inner_loss(weights: Weights, classifier: Tensor, inputs: Tensor, shares: Tensor) -> Tensor:
            return -(linear(embed(weights, inputs), classifier).log_softmax(dim=1) * shares).sum()

        weights = {name: weight if self.training else weight.detach() for name, weight in body.adapted()}
        if self.training and not self.start:
            norm.measure(support.labels.flatten() >= 0)
        features = embed(weights, support.features.flatten(0, 1)).unflatten(0, support.labels.shape)
        # No gradient passes a classifier of zeros, so its first step leaves the network as it is.
        done = 0 if self.options.learn_classifier else 1
        classifier, shares = self.fit_classifier(support, features, done), targets(support)
        # A CPU is faster one episode at a time, since grouped convolutions lose the channels-last layout.
        batched = functools.partial(vmap, chunk_size=1 if features.is_cpu else None)
        axis = None  # Episodes share the weights until the first step.
        for _ in range(done, self.steps):
            with torch.set_grad_enabled(self.training and not self.options.first_order):
                gradients, slope = batched(grad(inner_loss, (0, 1)), (axis, 0, 0, 0))(
                    weights, classifier, support.features, shares
                )
            weights = {name: self.stepped(weight, gradients[name]) for name, weight in weights.items()}
            classifier, axis = self.stepped(classifier, slope), 0
        return lambda query: linear(batched(embed, (axis, 0))(weights, query), classifier)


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
