import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression, Ridge

from fewshot_sp.heads import EpisodeFeatures, euclidean, logistic, prototype, ridge
from fewshot_sp.heads.aligned import BaseClasses, fit_aligned
from fewshot_sp.heads.transductive import pt_map, tim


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
    ours = logistic(support, query).softmax(dim=2)
    for shown, asked, probabilities in zip(support, query, ours, strict=True):
        model = LogisticRegression(C=1, tol=1e-10, max_iter=10_000)
        model.fit(F.normalize(shown.flatten(0, 1)).double(), np.arange(ways).repeat(examples))
        assert np.abs(model.predict_proba(F.normalize(asked).double()) - probabilities.numpy()).max() < 1e-3


@pytest.mark.parametrize("head", [prototype, euclidean, logistic, ridge])
def test_a_querys_logits_depend_on_no_other_query_or_episode(head):
    support, query = clusters(5, 5, 1, 0)
    assert torch.allclose(head(support, query)[1, 7], head(support[1:2], query[1:2, 7:8])[0, 0], atol=1e-3)


def test_ridge_regression_agrees_with_scikit_learn():
    support, query = clusters(5, 3, 1, 1)
    model = Ridge(alpha=1).fit(F.normalize(support[0].flatten(0, 1)), np.eye(5).repeat(3, axis=0))
    assert np.allclose(ridge(support, query)[0] + 0.2, model.predict(F.normalize(query[0])), atol=1e-4)


def test_euclidean_logits_are_minus_the_squared_distances():
    support, query = clusters(5, 3, 1, 1)
    expected = -torch.cdist(query, support.mean(dim=2)).square()
    assert torch.allclose(euclidean(support, query).log_softmax(2), expected.log_softmax(2), atol=1e-3)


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
        return EpisodeFeatures(support, query, support, text, shots), torch.arange(5).repeat_interleave(
            10
        ).expand(150, -1)

    def head(self):
        points, text = self.classes(40, images=30)
        return fit_aligned(
            BaseClasses(points.flatten(0, 1), torch.arange(40).repeat_interleave(30), text),
            self.episodes,
            [1, 5],
        )


def accuracy(logits, answers):
    return 100 * (logits.argmax(dim=2) == answers).float().mean()


@pytest.mark.parametrize("informative", [True, False])
def test_the_aligned_head_trusts_text_as_far_as_validation_bears_it_out(informative):
    world = World(informative)
    head, gains = world.head(), {}
    for shots in (1, 3, 50):  # Two of them are counts that it was not fitted for.
        features, answers = world.episodes(shots)
        gains[shots] = accuracy(head(features), answers) - accuracy(
            head(features._replace(text=None)), answers
        )
    assert min(gains.values()) > -1
    assert (gains[1] > gains[3] + 3 > 6) == informative


@pytest.mark.parametrize("method", [tim, pt_map])
def test_transductive_methods_gain_from_the_queries_and_keep_episodes_apart(method):
    features, answers = World(True).episodes(1)
    support, query = (F.normalize(each - 1, dim=-1) for each in features[:2])
    logits = method(support, query)
    assert accuracy(logits, answers) > accuracy(prototype(support, query), answers) + 1
    assert torch.allclose(method(support[3:4], query[3:4])[0], logits[3], atol=1e-3)
