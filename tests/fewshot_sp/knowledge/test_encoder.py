import pytest
import torch

from fewshot_sp.config.text import KnowledgeSettings
from fewshot_sp.text.knowledge.encoder import GraphEncoder, Subgraphs, correlation, off_diagonal
from fewshot_sp.text.knowledge.pruning import Pruning


@pytest.mark.parametrize("kept", [[True, True], [True, False], [False, False]])
def test_the_layer_equals_attention_over_single_edges(kept):
    torch.manual_seed(0)
    encoder, (query, entity, *nodes) = GraphEncoder(2, 8, 4), torch.randn(7, 8)
    types = [0, 0, 0, 1, 1]
    relations = torch.stack([encoder.relations[kind if kept[kind] else -1] for kind in types])
    values = torch.stack([node if kept[kind] else entity for kind, node in zip(types, nodes, strict=True)])
    expected = (relations @ query / 8**0.5).softmax(0) @ values

    means = torch.stack([sum(nodes[:3]) / 3, sum(nodes[3:]) / 2])
    graphs = Subgraphs(query[None], entity[None], means[None], torch.tensor([[3.0, 2.0]]))
    assert torch.allclose(encoder.neighbourhood(graphs, torch.tensor(kept))[0], expected, atol=1e-6)


def test_an_entity_with_no_edges_is_its_own_neighbourhood():
    entity = torch.randn(1, 8)
    graphs = Subgraphs(entity, entity, torch.zeros(1, 2, 8), torch.zeros(1, 2))
    assert torch.allclose(GraphEncoder(2, 8, 4).neighbourhood(graphs, torch.tensor([True, True])), entity)


def test_off_diagonal():
    assert off_diagonal(torch.arange(9).view(3, 3)).flatten().tolist() == [1, 2, 3, 5, 6, 7]
    assert correlation(*[torch.tensor([[3.0, 0], [4, 1]])] * 2)[0].tolist() == pytest.approx([1, 0.8])


def measured(gains, **settings):
    pruning = Pruning(KnowledgeSettings(**settings), len(gains[0]) + 1, len(gains), seed=1)
    for epoch, row in enumerate(gains):
        present = torch.tensor([True] * len(row) + [False])
        pruning.measure(epoch, present, lambda kept, row=row: 1 + sum(torch.tensor(row)[~kept[:-1]].tolist()))
    return pruning


def test_scores_are_the_truncated_moving_average():
    gains = [[100.0, 0.0], [-1, 0], [-1, 0], [-1, 0], [0.5, 0], [0.7, 0]]
    expected = (1 - 0.8) / (1 - 0.8**5) * sum(0.8**k * gains[-1 - k][0] for k in range(5))
    pruning = measured(gains)
    assert pruning.scores(5)[0].item() == pytest.approx(expected, abs=1e-6)
    assert pruning.eval()().tolist() == [False, False, True]  # The last was never scored.
    assert pruning.train()().all()


def test_random_pruning_drops_as_many():
    gains = [[1.0, 1, 1, -1, -1, -1]]
    scored, random = measured(gains).kept, measured(gains, pruning="random").kept
    assert scored.sum() == random.sum() == 4
    assert not torch.equal(scored, random)
