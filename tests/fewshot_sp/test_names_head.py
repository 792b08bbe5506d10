"""The names head and the decision around any head, on synthetic features whose truth is known."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge

from fewshot_sp.heads import Space, Support
from fewshot_sp.heads.choice import named_head
from fewshot_sp.heads.decision import Decision
from fewshot_sp.heads.kernel import Regression
from fewshot_sp.heads.names import Names

SPACE = Space((64,), temperature=0.02, bias=-10)


class World:
    """A class's text is a noisy copy of its centre."""

    def __init__(self, episodes=1, ways=10, noise=2.0):
        torch.manual_seed(0)
        self.centres, self.noise = torch.randn(episodes, ways, 1, 64), noise
        self.text = F.normalize(self.centres[:, :, 0] + torch.randn(episodes, ways, 64), dim=2)

    def photos(self, count):
        return 1 + self.centres + self.noise * torch.randn(*self.centres.shape[:2], count, 64)

    def support(self, shots, text=None):
        return Support.of_equal_classes(self.photos(shots), text)._replace(space=SPACE)

    def queries(self, count):
        return self.photos(count).flatten(1, 2), torch.arange(self.centres.shape[1]).repeat_interleave(count)


def accuracy(support, query, answers):
    return 100 * (Names().fit(support)(query).argmax(dim=2) == answers).float().mean()


@pytest.mark.parametrize("count", [12, 40])  # Fewer and more points than dimensions.
def test_the_regression_and_its_held_out_answers_are_those_of_fitting_again(count):
    torch.manual_seed(0)
    points, targets = (
        values - values.mean(dim=0) for values in (torch.randn(count, 20) / 4, torch.randn(count, 3))
    )
    regression = Regression(points[None], targets[None], torch.tensor([[count]]))
    np.testing.assert_allclose(
        regression.weights[0].T.numpy(), Ridge(0.2).fit(points, targets).coef_, atol=1e-4, rtol=0
    )
    again = Ridge(0.2).fit(points[1:], targets[1:]).predict(points[:1])[0]
    np.testing.assert_allclose(regression.held_out[0, 0].numpy(), again, atol=1e-3, rtol=0)


def test_right_names_help_and_wrong_ones_switch_themselves_off():
    world = World(episodes=50)
    support, test = world.support(1), world.queries(10)
    plain = accuracy(support, *test)
    assert accuracy(support._replace(text=world.text), *test) > plain + 15
    assert accuracy(support._replace(text=world.text.roll(1, dims=1)), *test) > plain - 1


def test_names_alone_give_the_models_own_probabilities():
    world = World()
    query, _ = world.queries(2)
    expected = (F.normalize(query, dim=2) @ world.text.mT / SPACE.temperature).softmax(dim=2)
    logits = Names().fit(world.support(1, world.text).without_examples())(query)
    torch.testing.assert_close(logits.softmax(dim=2), expected, atol=1e-4, rtol=0)


def test_a_class_with_only_a_name_is_answered_among_those_with_examples():
    world = World(episodes=20)
    support, (query, answers) = world.support(5, world.text), world.queries(10)
    support = support._replace(labels=support.labels.where(support.labels < 5, -1))
    assert accuracy(support, query[:, 50:], answers[50:]) > 50


@pytest.mark.parametrize("head", ["names", "whitened", "logistic", "euclidean"])
@pytest.mark.parametrize("noise", [0.5, 2, 4])
def test_probabilities_are_calibrated_from_the_support_alone(head, noise):
    world = World(ways=20, noise=noise)
    decision, (query, answers) = (
        Decision(named_head(head), world.support(20), torch.nn.Identity()),
        world.queries(100),
    )
    confidence, guesses = decision(query[0])[0].max(dim=1)
    assert abs(confidence.mean() - (guesses == answers).float().mean()) < 0.06


@pytest.mark.parametrize("share", [0.8, 0.95])
def test_none_of_these_keeps_the_stated_share_even_of_a_class_with_one_example(share):
    world = World(noise=0.5)
    support = world.support(8)
    support = support._replace(
        features=support.features[:, 7:], plain=support.plain[:, 7:], labels=support.labels[:, 7:]
    )
    decision = Decision(Names(), support, torch.nn.Identity())
    kept = decision(world.queries(100)[0][0])[1] >= decision.threshold(share)
    assert share - 0.05 < kept.float().mean() < 1
    assert kept[:100].float().mean() > 0.6
    assert (decision(1 + 1.1 * torch.randn(200, 64))[1] < decision.threshold(share)).float().mean() > 0.9
