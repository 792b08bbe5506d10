"""Each method beside its paper's formulas written out plainly, and beside easyfsl or learn2learn."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from easyfsl import methods as easyfsl
from easyfsl.modules import MultiHeadAttention
from torch import nn
from torch.testing import assert_close

from fewshot_sp.config.registries import METHODS
from fewshot_sp.config.training import MetatrainSettings, ModelSettings
from fewshot_sp.heads import Space, Support
from fewshot_sp.methods import Method, Setup, maml
from fewshot_sp.methods.fixed_norm import FixedNorm
from fewshot_sp.models import Network

LABELS, ANSWERS, WIDTH, TEMPERATURE = torch.tensor([0, 1, 1, 2, 0, 1]), torch.tensor([2, 0, 1, 1]), 64, 0.5


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def build(name, text_width=None, tune="backbone", metric="cosine", **options):
    """With every weight moved, so that none hides behind a zero or a one."""
    settings = MetatrainSettings(
        method=name, options=options, temperature=TEMPERATURE, ways=3, tune=tune, metric=metric
    )
    network = Network(ModelSettings(backbone="conv-4", image_size=28))
    method = METHODS.subclass(name, Method)(Setup(network, settings, text_width, 7)).eval()
    for weight in method.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return method


def episode(*feature):
    return torch.randn(len(LABELS), *feature), torch.randn(len(ANSWERS), *feature)


def support(examples, text=None):
    text = None if text is None else text[None]
    return Support(
        examples[None], examples[None], LABELS[None], 3, text, base_classes=torch.tensor([[5, 2, 6]])
    )


def logits(method, examples, query, text=None):
    return method.fit(support(examples, text))(query[None])[0]


def loss(method, examples, query, text=None):
    return method.loss(support(examples, text), query[None], ANSWERS[None])


def means(values, labels=LABELS):
    return torch.stack([values[labels == way].mean(dim=0) for way in range(3)])


def cosines(query, centres):
    return F.cosine_similarity(query[:, None], centres, dim=2)


def same_beliefs(ours, expected):
    assert_close(ours.log_softmax(dim=1), expected.log_softmax(dim=1), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["protonet", "meta-baseline", "semantic-prompt"])
def test_prototype_methods(name):
    examples, query = episode(WIDTH)
    centres = means(examples)
    expected = -torch.cdist(query, centres).square() if name == "protonet" else cosines(query, centres)
    same_beliefs(logits(build(name), examples, query), expected / TEMPERATURE)


@pytest.mark.parametrize("steps", [0, 2])
def test_matching_net(steps):
    method, (examples, query) = build("matching-net", context_steps=steps), episode(WIDTH)
    memory, state, cell = examples, query, torch.zeros_like(query)
    if steps:
        forwards, backwards = method.support_lstm(examples)[0].chunk(2, dim=1)
        memory = examples + forwards + backwards
    for _ in range(steps):
        read = (state @ memory.T).softmax(dim=1) @ memory
        state, cell = method.query_lstm(torch.cat([query, read], dim=1), (state, cell))
        state = state + query
    expected = (cosines(state, memory) / TEMPERATURE).softmax(dim=1) @ F.one_hot(LABELS).float()
    assert_close(logits(method, examples, query).exp(), expected)


def test_relation_net_scores_concatenated_maps():
    method, (examples, query) = build("relation-net"), episode(16, WIDTH)
    pairs = [torch.cat([centre, image], dim=1) for image in query for centre in means(examples)]
    expected = method.relation(torch.stack(pairs).mT.unflatten(2, (4, 4))).view(4, 3)
    assert_close(logits(method, examples, query), expected, rtol=1e-4, atol=1e-4)
    assert_close(loss(method, examples, query), (expected.sigmoid() - F.one_hot(ANSWERS)).square().mean())


def test_r2d2_solves_the_normal_equations():
    method, (examples, query) = build("r2d2", penalty=3), episode(WIDTH)
    inputs, outputs = (torch.cat([rows, torch.ones(len(rows), 1)], dim=1) for rows in (examples, query))
    penalty = method.log_penalty.exp() * torch.eye(WIDTH + 1)
    weights = (inputs.T @ inputs + penalty).inverse() @ inputs.T @ F.one_hot(LABELS).float()
    same_beliefs(logits(method, examples, query), method.log_scale.exp() * outputs @ weights)


def test_baseline_plus_plus():
    method, (examples, query) = build("baseline++", steps=10, lr=0.05), episode(WIDTH)
    optimizer = torch.optim.Adam([weights := means(examples).requires_grad_()], 0.05)
    for _ in range(10):
        optimizer.zero_grad()
        F.cross_entropy(cosines(examples, weights) / TEMPERATURE, LABELS).backward()
        optimizer.step()
    same_beliefs(logits(method, examples, query), cosines(query, weights) / TEMPERATURE)
    scores = cosines(torch.cat([examples, query]), method.classifier) / TEMPERATURE
    classes = torch.tensor([5, 2, 2, 6, 5, 2, 6, 5, 2, 2])
    assert_close(loss(method, examples, query), F.cross_entropy(scores, classes))


def test_feat_agrees_with_torchs_attention():
    method, (examples, query) = build("feat", balance=0.3), episode(WIDTH)
    attention = nn.MultiheadAttention(WIDTH, 1)
    attention.in_proj_weight, attention.out_proj = method.qkv.weight, method.out

    def adapted(rows):
        return method.norm(rows + attention(rows, rows, rows)[0])

    expected = cosines(query, adapted(means(examples))) / TEMPERATURE
    same_beliefs(logits(method, examples, query), expected)
    images, labels = torch.cat([examples, query]), torch.cat([LABELS, ANSWERS])
    centres = torch.stack([adapted(images[labels == way]).mean(dim=0) for way in range(3)])
    contrast = F.cross_entropy(cosines(images, centres) / TEMPERATURE, labels)
    assert_close(loss(method, examples, query), F.cross_entropy(expected, ANSWERS) + 0.3 * contrast)


@pytest.mark.parametrize("width", [5, 20])  # Narrower and wider than a class has patches.
def test_frn_reconstructs_the_query(width):
    method, (examples, query) = build("frn"), episode(4, width)
    expected = torch.empty(4, 3)
    for (number, image), way in itertools.product(enumerate(query / width**0.5), range(3)):
        pool = examples[way == LABELS].flatten(0, 1) / width**0.5
        penalty = len(pool) / width * method.alpha.exp() * torch.eye(len(pool))
        rebuilt = method.beta.exp() * image @ pool.T @ (pool @ pool.T + penalty).inverse() @ pool
        expected[number, way] = -method.log_scale.exp() * (rebuilt - image).square().sum() / 4
    same_beliefs(logits(method, examples, query), expected)
    pools = [examples[way == LABELS].flatten(0, 1) for way in range(3)]
    overlap = sum(cosines(*pair).square().sum() for pair in itertools.combinations(pools, 2))
    assert_close(loss(method, examples, query), F.cross_entropy(expected, ANSWERS) + 0.03 * overlap)


def test_deepbdc_is_szekelys_centred_distance_matrix():
    method, (examples, query) = build("deepbdc", channels=5), episode(4, WIDTH)

    def matrix(patches):
        channels, centring = method.reduce(patches).T, torch.eye(5) - 1 / 5
        squares = (channels[:, None] - channels).square().sum(dim=2)
        distances = (method.log_scale.exp() / 8 * squares + 1e-5).sqrt()
        return (centring @ distances @ centring)[torch.ones(5, 5).triu().bool()]

    ours, theirs = (torch.stack([matrix(image) for image in images]) for images in (examples, query))
    expected = -torch.cdist(theirs, means(ours)).square() / TEMPERATURE
    assert_close(logits(method, examples, query).softmax(dim=1), expected.softmax(dim=1), rtol=0, atol=2e-3)
    one_shot = method.fit(Support.of_equal_classes(examples[None, :, None]))(query[None])[0]
    assert_close(one_shot, theirs @ ours.T / TEMPERATURE, rtol=0, atol=5e-3)


def test_am3_mixes_by_its_gate_and_leaves_a_nameless_class_alone():
    method, (examples, query), text = build("am3", 6), episode(WIDTH), torch.randn(3, 6)
    text[2] = 0
    share = method.gate(method.place(text)).sigmoid()
    prototypes = share * means(examples) + (1 - share) * method.place(text)
    prototypes[2] = means(examples)[2]
    same_beliefs(logits(method, examples, query, text), cosines(query, prototypes) / TEMPERATURE)


def test_am3s_names_still_learn_behind_a_shut_gate():
    def slope(**options):
        method = build("am3", 6, **options)
        method.gate[-1].bias.data += 100
        loss(method, *episode(WIDTH), torch.randn(3, 6)).backward()
        return method.place[0].weight.grad.abs().max()

    assert slope(name_loss=0) < 1e-9 < 1e-3 < slope()


def test_semfew():
    method, (examples, query) = build("semfew", 6, hidden=8, fusion=0.25), episode(WIDTH)
    text, images, labels = torch.randn(3, 6), torch.cat([examples, query]), torch.cat([LABELS, ANSWERS])
    centres = method.align(torch.cat([images, text[labels]], dim=1))
    share = torch.tensor([[1 / 7], [1 / 10], [1 / 4]])  # For 2, 3 and 1 shots.
    prototypes = share * means(centres[:6]) + (1 - share) * means(examples)
    same_beliefs(logits(method, examples, query, text), cosines(query, prototypes) / TEMPERATURE)
    assert_close(loss(method, examples, query, text), F.l1_loss(centres, means(images, labels)[labels]))


def easyfsl_answers(model, examples, query):
    model.eval().process_support_set(examples, LABELS)
    return model(query)


@pytest.mark.parametrize("name", ["protonet", "feat"])
def test_distances_agree_with_easyfsls(name):
    """Its logit is minus the distance, where the papers square it."""
    method, (examples, query) = build(name, metric="euclidean"), episode(WIDTH)
    theirs = easyfsl.PrototypicalNetworks()
    if name == "feat":
        theirs = easyfsl.FEAT(attention_module=(layer := MultiHeadAttention(1, WIDTH, WIDTH, WIDTH)))
        layer.w_qs.weight.data, layer.w_ks.weight.data, layer.w_vs.weight.data = method.qkv.weight.data.chunk(
            3
        )
        layer.fc, layer.layer_norm = method.out, method.norm
    expected = -easyfsl_answers(theirs, examples, query).square() / TEMPERATURE
    same_beliefs(logits(method, examples, query), expected)


def test_matching_nets_context_agrees_with_easyfsls():
    """Only the embeddings compare, since its last step leaves the query unnormalised."""
    method, (examples, query) = build("matching-net", context_steps=len(LABELS)), episode(WIDTH)
    encoders = {"support_encoder": method.support_lstm, "query_encoder": method.query_lstm}
    theirs, padding = easyfsl.MatchingNetworks(feature_dimension=WIDTH, **encoders), LABELS[None] < 0
    theirs.process_support_set(examples, LABELS)
    memory = method.support_in_context(examples[None], padding)
    assert_close(memory[0], theirs.contextualized_support_features)
    found = method.query_in_context(query[None], memory, padding)[0]
    assert_close(found, theirs.encode_query_features(query), rtol=1e-3, atol=1e-4)


def test_relation_net_agrees_with_easyfsls():
    method, (examples, query) = build("relation-net"), episode(16, WIDTH)
    theirs = easyfsl.RelationNetworks(feature_dimension=WIDTH, relation_module=method.relation)
    expected = easyfsl_answers(theirs, *(part.mT.unflatten(2, (4, 4)) for part in (examples, query)))
    assert_close(logits(method, examples, query), expected, rtol=1e-4, atol=1e-4)


def test_baseline_plus_plus_agrees_with_easyfsls_finetune():
    """Which multiplies by its temperature, and only while it fits."""
    method, (examples, query) = build("baseline++", steps=10, lr=0.05), episode(WIDTH)
    theirs = easyfsl.Finetune(fine_tuning_steps=10, fine_tuning_lr=0.05, temperature=1 / TEMPERATURE)
    same_beliefs(logits(method, examples, query), easyfsl_answers(theirs, examples, query) / TEMPERATURE)


@pytest.mark.parametrize("learn_classifier", [False, True])
@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize("name", ["anil", "maml"])
def test_meta_gradients_agree_with_learn2learn(name, first_order, learn_classifier):
    l2l = pytest.importorskip("learn2learn")
    options = {"steps": 3, "lr": 0.3, "first_order": first_order, "learn_classifier": learn_classifier}
    method = build(name, tune="tail", **options).train().double()
    tail, head = method.setup.network.tail_layers.double().eval(), nn.Linear(WIDTH, 3)
    start = method.classifier.data if learn_classifier else torch.zeros(3, WIDTH + 1).double()
    head.weight.data, head.bias.data = start[:, :-1].clone(), start[:, -1].clone()
    examples, query = (part.double() for part in episode(WIDTH, 3, 3))
    ours, theirs = nn.Sequential(tail, nn.Flatten()), nn.Sequential(copy.deepcopy(tail), nn.Flatten())

    outer, inner = (theirs, head) if name == "anil" else (nn.Identity(), nn.Sequential(theirs, head))
    learner = l2l.algorithms.MAML(inner, 0.3, first_order).clone()
    for _ in range(3):
        learner.adapt(F.cross_entropy(learner(outer(examples)), LABELS))
    (expected := F.cross_entropy(learner(outer(query)), ANSWERS)).backward()
    (
        found := loss(method, *(ours(part) if name == "anil" else part for part in (examples, query)))
    ).backward()
    assert_close(found, expected)
    assert_close(
        [weight.grad for weight in ours.parameters()], [weight.grad for weight in theirs.parameters()]
    )
    if learn_classifier:
        assert_close(method.classifier.grad[:, :-1], head.weight.grad)


def test_mamls_meta_gradient_is_the_slope_of_its_loss():
    """Through the whole network, and the statistics that BatchNorm takes from the support."""
    method = build("maml", steps=2, lr=0.05).train()
    weights = list(method.setup.network.double().parameters())
    examples, query = (part.double() for part in episode(3, 16, 16))
    gradients = torch.autograd.grad(loss(method, examples, query), weights)
    direction, values = [torch.randn_like(weight) for weight in weights], []
    for step in (1e-8, -2e-8):
        for weight, change in zip(weights, direction, strict=True):
            weight.data += step * change
        values.append(loss(method, examples, query).item())
    slope = sum((gradient * change).sum() for gradient, change in zip(gradients, direction, strict=True))
    assert slope.item() == pytest.approx((values[0] - values[1]) / 2e-8, rel=1e-5)


def meta_gradient(method, examples, query, precision="fp32"):
    """Of two episodes at once, as one vector."""
    batch = Support(examples, examples, LABELS.expand(2, -1), 3, space=Space(precision=precision))
    value = method.loss(batch, query, ANSWERS.expand(2, -1))
    gradients = torch.autograd.grad(value, list(method.setup.network.parameters()))
    return torch.cat([gradient.flatten() for gradient in gradients])


def test_maml_learns_the_same_from_batched_episodes_and_nearly_the_same_in_bf16(monkeypatch):
    method = build("maml", steps=3, lr=0.05).train()
    examples, query = torch.randn(2, len(LABELS), 3, 16, 16), torch.randn(2, len(ANSWERS), 3, 16, 16)
    expected, rounded = (meta_gradient(method, examples, query, kind) for kind in ("fp32", "bf16"))
    assert not torch.equal(rounded, expected)
    assert F.cosine_similarity(rounded, expected, dim=0) > 0.9
    monkeypatch.setattr(maml, "ONE_EPISODE_AT_A_TIME", set())
    assert_close(meta_gradient(method, examples, query), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("backbone", ["conv-4", "resnet-12", "visformer-conv"])
def test_folding_norms_into_kernels_changes_no_feature(backbone):
    network = Network(ModelSettings(backbone=backbone, image_size=32)).double()
    images = torch.randn(4, 3, 32, 32).double()
    network.train()(images)  # So that the running statistics are not the first ones.
    body = nn.Sequential(network.backbone.layers).eval()
    weights = {name: weight + 0.01 * torch.randn_like(weight) for name, weight in body.named_parameters()}
    norm = FixedNorm(body)
    assert_close(norm.run(weights, images), torch.func.functional_call(body, weights, images))
    assert norm.folded


def test_with_lr_per_way_a_classs_row_moves_as_far_among_fewer_classes():
    method, examples = build("anil", steps=1, lr_per_way=True), torch.eye(WIDTH)[None, :3]
    three, two = (Support.of_equal_classes(examples[:, :ways, None]) for ways in (3, 2))
    rows = [method.fit_classifier(batch, batch.features, 1)[0, :2, 0] for batch in (three, two)]
    assert_close(*(row[0] - row[1] for row in rows))
