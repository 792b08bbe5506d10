"""What can be shown of the GPU path without a GPU. tests/gpu has the rest."""

import contextlib
import functools
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
import workers
from helpers import QUICK, changed
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from episodes.errors import UserError
from episodes.image_set import ImageSet
from fewshot_sp.config.training import MetatrainSettings, ModelSettings
from fewshot_sp.evaluation import evaluate
from fewshot_sp.models import Network
from fewshot_sp.runtime import Runtime
from fewshot_sp.training import metatrain, pretrain
from fewshot_sp.training.episode_draws import EpisodeDraws
from fewshot_sp.training.replay import Replay
from fewshot_sp.training.step import Step
from fewshot_sp.training.trace import Trace

EVERY_AUGMENTATION = {"min_crop_area": 0.5, "shift": 0.1, "jitter": 0.4, "randaugment": 2, "cutout": 0.5}
AUGMENTED = {f"pretrain.augment.{name}": value for name, value in EVERY_AUGMENTATION.items()}


class Dataless(Runtime):
    """Its tensors have shapes alone, so reading one, or mixing one with the host's, is an error."""

    def autocast(self):
        return contextlib.nullcontext()


def traced(work, *arguments):
    with Trace() as trace:
        work(*arguments)
    return trace


@pytest.mark.parametrize("name", workers.OBJECTIVES)
def test_every_step_is_the_same_operations_and_none_needs_the_host(prompted, name):
    objective = workers.objective_of(prompted, name, settings=AUGMENTED)
    step, traces = Step(objective), []
    step(0)
    for number in (1, 2, objective.steps - 1):  # The last is in another epoch, at another rate.
        objective.seek(number)
        traces.append(traced(step.run, number))
    assert objective.is_replayable
    assert [trace.obstacle(traces[0]) for trace in traces] == [None] * 3
    assert any("fused_adamw" in str(operation[0]) for operation in traces[0].operations)


@pytest.mark.parametrize("name", workers.OBJECTIVES)
def test_a_steps_tensors_are_all_on_its_device(prompted, name, monkeypatch):
    monkeypatch.setattr("episodes.loader._has_room", lambda device, size: True)
    objective = workers.objective_of(prompted, name, Dataless(torch.device("meta"), "fp32"), AUGMENTED)
    objective.seek(1)
    assert not traced(lambda: objective(1).backward()).host_work
    assert objective.clock.is_meta
    assert all(weight.grad.is_meta for weight in objective.parameters() if weight.requires_grad)


@pytest.mark.parametrize(
    "work",
    [
        lambda values, step: values.sum().item(),
        lambda values, step: values[values > 0],
        lambda values, step: values.unique(),
        lambda values, step: values + torch.tensor([1.0]),
        lambda values, step: values * step,
        lambda values, step: values[:step].sum(),
    ],
)
def test_a_trace_finds_what_cannot_be_replayed(work):
    first, second = (traced(work, torch.ones(3), step) for step in (1, 2))
    assert second.obstacle(first)


class Graph:
    """CUDA's, on a CPU. It records operations and replays them on the same tensors, without the Python."""

    def __init__(self):
        self.calls = []

    def replay(self):
        with torch.no_grad():
            for function, arguments, options, result in self.calls:
                again = function(*arguments, **options)
                if not (function.is_view or function._schema.is_mutable or "_unsafe_view" in str(function)):
                    for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                        if isinstance(old, torch.Tensor):
                            old.data.copy_(new)


class Capture(TorchDispatchMode):
    """Unlike CUDA's it has to run what it records, so it then undoes every change in place."""

    def __init__(self, graph, state):
        super().__init__()
        self.graph, self.state, self.before = graph, state, [tensor.clone() for tensor in state]

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if function.namespace == "aten":
            self.graph.calls.append((function, arguments, options or {}, result))
        return result

    def __exit__(self, *error):
        super().__exit__(*error)
        for tensor, before in zip(self.state, self.before, strict=True):
            tensor.data.copy_(before)


def with_simulated_cuda(step, monkeypatch, capture):
    def state():
        moments = [list(optimizer.state.values()) for optimizer in step.optimizers]
        return tree_leaves([step.objective.state_dict(), moments, step.average.means])

    cuda = MagicMock(CUDAGraph=Graph, graph=lambda graph, stream: capture(graph, state()))
    cuda.stream = lambda stream: contextlib.nullcontext()
    monkeypatch.setattr(
        "fewshot_sp.training.replay.torch", SimpleNamespace(cuda=cuda, compiler=torch.compiler)
    )
    step.replay = Replay(step.optimizers)


def failing_capture(graph, state):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    ("name", "capture"), [("pretrain", Capture), ("tail", Capture), ("support-tail", failing_capture)]
)
def test_replayed_steps_train_as_eager_ones_do(prompted, name, capture, monkeypatch, caplog):
    settings = {"metatrain.epochs": 3, "pretrain.batch_size": 9}
    eager, replayed = (Step(workers.objective_of(prompted, name, settings=settings)) for _ in range(2))
    with_simulated_cuda(replayed, monkeypatch, capture)
    numbers = [*range(7), eager.objective.steps - 1]
    assert [replayed(number).item() for number in numbers] == [eager(number).item() for number in numbers]
    assert not changed(replayed.objective.state_dict(), eager.objective.state_dict())
    assert (replayed.replay.captured is None) == (capture is failing_capture) == ("could not" in caplog.text)


@pytest.mark.parametrize("name", ["pretrain", "backbone", "support-tail"])
def test_the_network_compiles_as_one_graph(prompted, name, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    whole = functools.partial(torch.compile, backend=backend, fullgraph=True)
    monkeypatch.setattr(torch, "compile", whole)
    torch.compiler.reset()
    eager, compiled = (workers.objective_of(prompted, name) for _ in range(2))
    eager.speed_up()
    compiled.speed_up(wanted=True)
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


@pytest.mark.parametrize("config", ["cifar-fs-fast", "mini-imagenet-fast"])
def test_a_fast_recipe_runs(config, cifar, clip_vectors, tmp_path):
    """On fewer and smaller images, and the narrower network."""
    settings = QUICK | {"data.dataset": "cifar-fs", "data.path": cifar, "text.encoder": clip_vectors}
    settings |= {"pretrain.batch_size": 8, "model.backbone": "visformer-conv", "model.image_size": 32}
    settings |= {"metatrain.queries": 1, "metatrain.cached_images": 2, "metatrain.cached_views": 1}
    pretrain(tmp_path, config=config, settings=settings, max_steps=2, validate=False)
    metatrain(tmp_path, max_steps=1, validate=False)
    assert evaluate(tmp_path, settings={"test.episodes": 2})["accuracy"] > 0


def test_episodes_are_of_distinct_classes_and_images_with_any_number_of_shots(cifar_fs):
    base = cifar_fs.splits["train"]
    images = ImageSet(base.store, {kept: rows[: 6 + len(kept.id) % 3] for kept, rows in base.by_class()})
    settings = MetatrainSettings(episodes_per_step=200, ways=4, shots=2, max_shots=4, queries=2)
    episodes, labels = EpisodeDraws(images, settings, torch.device("cpu"))([0])
    classes = torch.from_numpy(images.labels)
    assert (classes[episodes.support] == episodes.classes[..., None]).all()
    assert torch.equal(classes[episodes.query], episodes.classes.gather(1, episodes.answers))
    drawn = torch.cat([episodes.support.flatten(1), episodes.query], dim=1)
    assert {len(indices.unique()) for indices in drawn} == {4 * 6}
    assert {len(ways.unique()) for ways in episodes.classes} == {4}
    assert len(drawn.unique()) > 0.99 * len(images)
    assert {tuple(way) for way in labels.view(200, 4, 4)[:, 3].tolist()} == {
        (3, 3, -1, -1),
        (3, 3, 3, -1),
        (3, 3, 3, 3),
    }
