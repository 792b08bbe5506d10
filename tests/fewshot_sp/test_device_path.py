"""What can be shown of the GPU path without a GPU. tests/gpu has the rest."""

import contextlib
import functools

import pytest
import torch
import workers
from helpers import QUICK

from episodes.errors import UserError
from fewshot_sp.config.training import ModelSettings
from fewshot_sp.evaluation import evaluate
from fewshot_sp.models import Network
from fewshot_sp.runtime import Runtime
from fewshot_sp.training import metatrain, pretrain


class Dataless(Runtime):
    """Its tensors have shapes alone, so reading one, or mixing one with the host's, is an error."""

    def autocast(self):
        return contextlib.nullcontext()


@pytest.mark.parametrize("name", workers.OBJECTIVES)
def test_a_step_never_waits_for_its_device(prompted, name):
    objective = workers.objective_of(prompted, name, Dataless(torch.device("meta"), "fp32"))
    objective(0).backward()
    assert all(weight.grad.is_meta for weight in objective.parameters() if weight.requires_grad)


@pytest.mark.parametrize("name", ["pretrain", "backbone", "support-tail"])
def test_the_network_compiles_as_one_graph(prompted, name, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    whole = functools.partial(torch.compile, backend=backend, fullgraph=True)
    monkeypatch.setattr(torch, "compile", lambda function, mode, dynamic: whole(function, dynamic=dynamic))
    torch.compiler.reset()
    eager, compiled = (workers.objective_of(prompted, name) for _ in range(2))
    compiled.learner.config = compiled.learner.config.model_copy(update={"compile": True})
    for objective in (eager, compiled):
        objective.speed_up()
    assert [compiled(step).item() for step in range(3)] == [eager(step).item() for step in range(3)]
    assert len(graphs) == 1


def test_a_failure_to_compile_names_the_setting(monkeypatch):
    monkeypatch.setattr(torch._inductor.config.cpp, "cxx", ("no-such-compiler",))
    with pytest.raises(UserError, match="compile=false"):
        Runtime.choose("cpu").compiled(lambda numbers: numbers.sin() * 7)(torch.ones(3))


@pytest.mark.parametrize(("training", "passes"), [(True, 2), (False, 1)])
def test_an_episode_shares_one_trunk_pass_where_that_changes_nothing(training, passes):
    network = Network(ModelSettings(backbone="visformer-micro")).train(training)
    network.add_prompt(8)
    support, text, query = torch.randn(2, 3, 32, 32), torch.randn(2, 8), torch.randn(4, 3, 32, 32)
    apart, calls = (network(support, text), network(query)), []
    network.backbone.layers.stem.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(network.episode(support, text, query), apart, rtol=1e-4, atol=1e-4)
    assert len(calls) == passes


def test_the_fast_recipe_runs(cifar, clip_vectors, tmp_path):
    settings = QUICK | {"data.path": cifar, "text.encoder": clip_vectors, "pretrain.batch_size": 8}
    pretrain(tmp_path, config="cifar-fs-fast", settings=settings, max_steps=2, validate=False)
    metatrain(
        tmp_path,
        settings={"metatrain.cached_images": 2, "metatrain.cached_views": 1},
        max_steps=1,
        validate=False,
    )
    assert evaluate(tmp_path, settings={"test.episodes": 2})["backbone"] == "visformer-mini"
