import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression, Ridge

from fewshot_sp.config.registries import HEADS
from fewshot_sp.heads import FunctionHead, Space, Support
from fewshot_sp.heads.base_statistics import BaseClasses, fit_statistics
from fewshot_sp.heads.choice import named_head
from fewshot_sp.heads.scoring import fitted
from fewshot_sp.heads.transductive import Transductive


def logits(head, support, query):
    support = support if isinstance(support, Support) else Support.of_equal_classes(support)
    return fitted(named_head(head) if isinstance(head, str) else head, support)(query)


def clusters(ways, examples, spread, offset):
    generator = torch.Generator().manual_seed(0)
    centres = offset + torch.randn(3, ways, 1, 48, generator=generator)
    points = centres + spread * torch.randn(3, ways, examples + 4, 48, generator=generator)
    return points[:, :, :examples], points[:, :, examples:].flatten(1, 2)


@pytest.mark.parametrize(
    ("ways", "examples", "spread", "offset"),
    [(5, 1, 1, 0), (5, 50, 2, 0), (5, 50, 0.3, 0), (20, 5, 1, 3), (3, 200, 1, 1)],
)
def test_logistic_regression_agrees_with_scikit_learn(ways, examples, spread, offset):
    support, query = clusters(ways, examples, spread, offset)
    ours = logits("logistic", support, query).softmax(dim=2)
    for examples_of, queries_of, probabilities in zip(support, query, ours, strict=True):
        model = LogisticRegression(C=1, tol=1e-10, max_iter=10_000)
        model.fit(F.normalize(examples_of.flatten(0, 1)).double(), np.arange(ways).repeat(examples))
        assert (
            np.abs(model.predict_proba(F.normalize(queries_of).double()) - probabilities.numpy()).max() < 1e-3
        )


def test_ridge_regression_agrees_with_scikit_learn():
    support, query = clusters(5, 3, 1, 1)
    model = Ridge(alpha=1).fit(F.normalize(support[0].flatten(0, 1)), np.eye(5).repeat(3, axis=0))
    assert np.allclose(
        logits("ridge", support, query)[0] + 0.2, model.predict(F.normalize(query[0])), atol=1e-4
    )


def test_euclidean_logits_are_minus_the_squared_distances():
    support, query = clusters(5, 3, 1, 1)
    expected = -torch.cdist(query, support.mean(dim=2)).square()
    assert torch.allclose(
        logits("euclidean", support, query).log_softmax(2), expected.log_softmax(2), atol=1e-3
    )


class World:
    """Classes whose centres are a linear function of their text, if it is `informative`."""

    def __init__(self, informative):
        torch.manual_seed(0)
        self.informative, self.meaning = informative, torch.randn(8, 24) / 8**0.5

    def classes(self, *shape, images):
        text = torch.randn(*shape, 8)
        centres = (text if self.informative else torch.randn_like(text)) @ self.meaning
        return 1 + centres[..., None, :] + 1.8 * torch.randn(*shape, images, 24), text

    def episodes(self, shots):
        points, text = self.classes(150, 5, images=shots + 10)
        support, query = points[:, :, :shots], points[:, :, shots:].flatten(1, 2)
        return Support.of_equal_classes(support, text), query, (torch.arange(50) // 10).expand(150, -1)

    def space(self):
        points, text = self.classes(40, images=30)
        base = BaseClasses(points.flatten(0, 1), torch.arange(40).repeat_interleave(30), text)
        return Space((24,), 0.05, base=fit_statistics(base, self.episodes, [1, 5]))


def accuracy(logits, answers):
    return 100 * (logits.argmax(dim=2) == answers).float().mean()


@pytest.mark.parametrize("informative", [True, False])
def test_the_aligned_head_trusts_text_as_far_as_validation_bears_it_out(informative):
    world = World(informative)
    space, gains = world.space(), {}
    for shots in (1, 3, 50):  # Two of them are counts that it was not fitted for.
        support, query, answers = world.episodes(shots)
        named, plain = (
            accuracy(logits("aligned", support._replace(text=text, space=space), query), answers)
            for text in (support.text, None)
        )
        gains[shots] = named - plain
    assert min(gains.values()) > -1
    assert (gains[1] > gains[3] + 3 > 6) == informative


@pytest.mark.parametrize("method", ["tim", "pt-map"])
def test_transductive_methods_gain_from_the_queries(method):
    support, query, answers = World(True).episodes(1)
    support, query = support._replace(features=support.features - 1), query - 1
    together = logits(Transductive(named_head("prototype"), method), support, query)
    assert accuracy(together, answers) > accuracy(logits("prototype", support, query), answers) + 1


def nearest_example(episodes):
    return -torch.cdist(episodes.query[:, None], episodes.support).amin(dim=3).mT


def every_head():
    transductive = {name: Transductive(named_head("prototype"), name) for name in ("tim", "pt-map")}
    return (
        {name: named_head(name) for name in HEADS}
        | {"function": FunctionHead(nearest_example)}
        | transductive
    )


SHOTS = [[1, 4, 2], [5, 5, 3], [2, 1, 1]]  # Of each way, in three episodes.


@pytest.fixture(scope="module")
def space():
    return World(True).space()


@pytest.fixture(params=list(every_head()))
def task(request, space):
    """A head, episodes of unequal classes that are shuffled among wild padding, and their queries."""
    head, world = every_head()[request.param], World(True)
    points, text = world.classes(3, 3, images=40)
    points = 0.7 * points.mean(dim=2, keepdim=True) + 0.3 * points  # Classes that any head tells apart.
    labels = torch.tensor([[*np.arange(3).repeat(shots), *[-1] * (14 - sum(shots))] for shots in SHOTS])
    labels = labels[:, torch.randperm(14)]
    features = points[torch.arange(3)[:, None], labels, torch.arange(14)]
    features[labels < 0] = 50 * torch.randn(int((labels < 0).sum()), 24)
    query = points[:, :, -6:].flatten(1, 2)
    if head.needs.readout == "patches":
        features, query = (rows[:, :, None] + 0.1 * torch.randn(4, 24) for rows in (features, query))
    text = text @ world.meaning if head.needs.text == "shared" else text
    return head, Support(features, features, labels, 3, text, space=space), query


def test_every_head_classifies(task):
    """Regression favours large classes, so this asks only that a class scores its own queries highest."""
    scores = logits(*task).log_softmax(dim=2).view(3, 3, 6, 3).mean(dim=2)  # (episodes, true way, way)
    assert scores.argmax(dim=1).tolist() == [[0, 1, 2]] * 3


@pytest.mark.parametrize("has_text", [True, False])
def test_padding_order_and_other_episodes_change_nothing(task, has_text):
    head, support, query = task
    support = support if has_text else support._replace(text=None)
    together = logits(head, support, query)
    for number, labels in enumerate(support.labels):
        rows, only = labels.argsort()[(labels < 0).sum() :], slice(number, number + 1)
        features, text = support.features[only, rows], support.text[only] if has_text else None
        alone = Support(features, features, labels[None, rows], 3, text, space=support.space)
        expected = logits(head, alone, query[only])[0]
        torch.testing.assert_close(
            together[number].log_softmax(1), expected.log_softmax(1), atol=3e-3, rtol=1e-3
        )


def test_only_a_transductive_head_lets_one_query_depend_on_another(task):
    head, support, query = task
    among_all, among_few = logits(head, support, query)[:, :2], logits(head, support, query[:, :2])
    assert torch.allclose(among_all, among_few, atol=1e-3) != isinstance(head, Transductive)
