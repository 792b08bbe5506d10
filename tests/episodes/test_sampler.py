from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from episodes.errors import UserError
from episodes.sampler import episode_batches, sample_episodes


def sized(counts):
    return SimpleNamespace(classes=[f"class{n}" for n in range(len(counts))], counts=np.array(counts))


@given(
    st.lists(st.integers(8, 30), min_size=6, max_size=12),
    st.integers(2, 6),
    st.integers(1, 4),
    st.integers(1, 4),
    st.integers(0, 2**32 - 1),
)
def test_episodes_are_well_formed(counts, ways, shots, queries, seed):
    episodes = sample_episodes(sized(counts), ways, shots, queries, 5, seed)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    assert torch.equal(labels[episodes.support], episodes.classes[..., None].expand(-1, -1, shots))
    assert torch.equal(labels[episodes.query], episodes.classes.gather(1, episodes.answers))
    for classes, support, query in zip(episodes.classes, episodes.support, episodes.query, strict=True):
        assert len(classes.unique()) == ways
        assert len(torch.cat([support.flatten(), query]).unique()) == ways * (shots + queries)


@given(st.integers(0, 2**32 - 2))
def test_only_the_seed_decides(seed):
    images = sized([20] * 10)
    few = sample_episodes(images, 5, 1, 3, 4, seed)
    torch.manual_seed(seed + 1)
    np.random.seed(seed + 1)
    more = sample_episodes(images, 5, 5, 3, 9, seed)[:4]
    assert torch.equal(few.query, more.query)
    assert torch.equal(few.support, more.support[..., :1])
    assert not torch.equal(few.query, sample_episodes(images, 5, 1, 3, 4, seed + 1).query)


def test_every_image_is_equally_likely():
    drawn = sample_episodes(sized([10] * 6), 3, 1, 1, 4000, 0).support.flatten().bincount()
    assert len(drawn) == 60
    assert (drawn - 200).abs().max() < 60


def test_impossible_episodes_are_refused():
    with pytest.raises(UserError, match="need 5 classes"):
        sample_episodes(sized([20] * 4), 5, 1, 1, 1, 0)
    with pytest.raises(UserError, match="class1, class2"):
        sample_episodes(sized([20, 3, 2]), 2, 1, 3, 1, 0)


@given(st.lists(st.integers(7, 30), min_size=5, max_size=8), st.floats(0.1, 5), st.integers(0, 2**32 - 1))
def test_imbalanced_episodes_are_well_formed(counts, concentration, seed):
    episodes = sample_episodes(sized(counts), 5, 2, 5, 6, seed, concentration)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    assert torch.equal(labels[episodes.query], episodes.classes.gather(1, episodes.answers))
    drawn = torch.cat([episodes.support.flatten(1), episodes.query], dim=1)
    assert [len(each.unique()) for each in drawn] == [35] * 6


def test_imbalanced_queries_have_the_dirichlets_spread():
    shares = (sample_episodes(sized([100] * 5), 5, 1, 15, 1000, 0, 2).answers == 0).float().mean(dim=1)
    assert shares.std().item() == pytest.approx((0.2 * 0.8 / 11) ** 0.5, rel=0.1)


@pytest.mark.parametrize("imbalance", [None, 2])
def test_batches_are_the_same_episodes_in_parts(imbalance):
    arguments = sized(range(20, 30)), 5, 2, 3, 10, 7, imbalance
    whole, parts = sample_episodes(*arguments), list(episode_batches(*arguments, size=4))
    assert list(map(len, parts)) == [4, 4, 2]
    for name in ("classes", "support", "query", "answers"):
        assert torch.equal(getattr(whole, name), torch.cat([getattr(part, name) for part in parts]))
