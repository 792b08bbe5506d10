import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

from fewshot_sp.heads import HEADS, logistic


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


@pytest.mark.parametrize("head", HEADS.values())
def test_a_querys_logits_depend_on_no_other_query_or_episode(head):
    support, query = clusters(5, 5, 1, 0)
    assert torch.allclose(head(support, query)[1, 7], head(support[1:2], query[1:2, 7:8])[0, 0], atol=1e-3)
