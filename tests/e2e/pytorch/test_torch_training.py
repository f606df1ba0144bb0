"""Ordinary training code gives tables the weights that it gives PyTorch's own embeddings."""

import signal
import warnings

import pytest
from deployment import also_in_process

import hashery

torch = pytest.importorskip("torch")
from sides import WIDTH, Dict, Model, Ours, compare  # noqa: E402
from torch.nn.utils import clip_grad_norm_, clip_grad_value_  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from hashery.torch import Embedding, EmbeddingBag, EmbeddingCollection, optim  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant")


@pytest.fixture
def ours(client, name, torch_device):
    return Ours(client, name, torch_device)


def loop(body, kind="SGD", model=Model, **options):
    """Three steps of the model, each of which is `body(model, optimizer, step)`."""

    def train(side):
        made = model(side)
        optimizer = getattr(side.optim, kind)(made.parameters(), **{"lr": 0.1, **options})
        return [body(made, optimizer, step) for step in range(3)], made.head.weight

    return train


def plain(model, optimizer, step):
    optimizer.zero_grad()
    (loss := model(step)).backward()
    optimizer.step()
    return loss


def accumulated(model, optimizer, step):
    for part in range(3):
        model(3 * step + part).backward()
    optimizer.step()
    model.zero_grad()


def used_twice(model, optimizer, step):
    (model(step) * model(step + 1)).backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)


def thrown_away(model, optimizer, step):
    model(step + 5).backward()
    (model if step % 2 else optimizer).zero_grad(set_to_none=step > 1)
    model(step).backward()
    optimizer.step()


def never_zeroed_and_stepped_twice(model, optimizer, step):
    model(step).backward()
    optimizer.step()
    optimizer.step()


def clipped(clip):
    def body(model, optimizer, step):
        optimizer.zero_grad()
        (1000 * (model(step) + model(step + 1))).backward()
        norm = clip(model.parameters())
        optimizer.step()
        return norm

    return body


def divided_by_hand(parameters):
    for parameter in parameters:
        parameter.grad /= 100
        parameter.grad = parameter.grad / 10
        parameter.grad.data.clamp_(max=0.01)


def with_closure(model, optimizer, step):
    def closure():
        optimizer.zero_grad()
        (loss := model(step)).backward()
        return loss

    return optimizer.step(closure)


def checkpointed(reentrant):
    def body(model, optimizer, step):
        optimizer.zero_grad()
        one = torch.ones((), requires_grad=True)
        again = checkpoint(lambda x: x * model(step + 1), one, use_reentrant=reentrant)
        (model(step) * again).backward()
        optimizer.step()

    return body


def frozen_now_and_then(model, optimizer, step):
    model.features["sum"].requires_grad_(step != 1)
    model.features["one"].weight.requires_grad = step == 1
    plain(model, optimizer, step)


def only_dense_gradients(model, optimizer, step):
    plain(model, optimizer, step)
    optimizer.zero_grad()
    torch.autograd.grad(model(step), model.head.weight)
    model(step).backward(inputs=[model.head.weight, model.features["sum"].weight])
    optimizer.step()


BODIES = {
    "plain": plain,
    "in_eval": lambda model, optimizer, step: plain(model.eval(), optimizer, step),
    "accumulated": accumulated,
    "used_twice": used_twice,
    "thrown_away": thrown_away,
    "never_zeroed": never_zeroed_and_stepped_twice,
    "clipped_by_norm": clipped(lambda x: clip_grad_norm_(x, 1)),
    "clipped_by_largest": clipped(lambda x: clip_grad_norm_(x, 1, "inf", foreach=True)),
    "clipped_by_value": clipped(lambda x: clip_grad_value_(x, 0.05)),
    "divided_by_hand": clipped(divided_by_hand),
    "closure": with_closure,
    "checkpointed": checkpointed(False),
    "checkpointed_reentrant": checkpointed(True),
    "frozen": frozen_now_and_then,
    "only_dense_gradients": only_dense_gradients,
}


@pytest.mark.parametrize("body", BODIES)
def test_a_training_loop_gives_pytorchs_weights(ours, body):
    # The large eps keeps a gradient that cancels to almost nothing from becoming a whole step.
    compare(ours, loop(BODIES[body], "Adagrad", eps=0.01), tolerance=1e-4)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {}),
        ("SGD", {"maximize": True, "lr": torch.tensor(0.01)}),
        ("Adagrad", {"lr_decay": 0.5, "initial_accumulator_value": 0.1}),
    ],
)
def test_an_optimizers_options_mean_what_they_do_in_pytorch(ours, kind, options):
    compare(ours, loop(plain, kind, **options))


def test_adam_is_sparse_adam_for_tables_and_adam_for_the_rest(ours):
    def train(side):
        model, options = Model(side), {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-4}
        optimizers = [optim.Adam(model.parameters(), **options)]
        if side is not ours:
            optimizers = [
                torch.optim.SparseAdam(model.features.parameters(), **options),
                torch.optim.Adam(model.head.parameters(), **options),
            ]
        for step in range(3):
            model.zero_grad()
            model(step).backward()
            for optimizer in optimizers:
                optimizer.step()
        return model.head.weight

    compare(ours, train, sparse=True)


def test_row_wise_adagrad_and_weight_decay_touch_only_the_ids_of_the_step(cpu_client, name):
    embedding = Embedding.create(cpu_client, name, 2, init=1)
    embedding.table.insert([9])
    optimizer = optim.RowWiseAdagrad(embedding.parameters(), lr=0.5, weight_decay=1)
    embedding(torch.tensor([5])).backward(torch.tensor([[0.0, 6]]))
    optimizer.step()
    got = embedding(torch.tensor([5, 9])).detach()
    torch.testing.assert_close(got, torch.tensor([[1 - 0.5 / 5, 1 - 3.5 / 5], [1, 1]]))


@pytest.mark.parametrize("foreach", [False, True])
def test_a_zeroed_gradient_has_no_ids(cpu_client, name, foreach):
    embedding = Embedding.create(cpu_client, name, 1, init=1)
    optimizer = optim.SGD(embedding.parameters(), lr=0.5, weight_decay=1, foreach=foreach)
    embedding(torch.tensor([5])).backward()
    optimizer.zero_grad(set_to_none=False)
    optimizer.step()
    assert embedding(torch.tensor([5])).item() == 1


def test_groups_schedulers_and_hooks_reach_the_tables(ours):
    def train(side):
        model, calls = Model(side), []
        first, *others = model.features.parameters()
        groups = [
            {"params": [first], "lr": 1},
            {"params": model.head.parameters(), "momentum": 0.9},
        ]
        optimizer = side.optim.SGD(groups, lr=0.1)
        optimizer.add_param_group({"params": others})
        optimizer.register_step_post_hook(lambda *_: calls.append(1))
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.3)
        for step in range(3):
            plain(model, optimizer, step)
            scheduler.step()
        return model.head.weight, len(calls)

    # The stock class then has a wrapper that runs the hooks, which must not run twice.
    torch.optim.SGD([torch.zeros(1)])
    compare(ours, train)


@pytest.mark.parametrize(("clips", "fused"), [(False, False), (True, False), (False, True)])
def test_a_grad_scaler_unscales_and_skips(ours, clips, fused):
    def train(side):
        model = Model(side)
        optimizer = side.optim.SGD(model.parameters(), lr=0.1, fused=fused)
        scaler = torch.amp.GradScaler(side.device.type)
        for step in range(4):
            optimizer.zero_grad()
            loss = model(step)
            if step == 1:
                # Only a table's gradient overflows.
                loss = loss + 1e38 * model.features["sum"](side.ids(0, 1, 1)).sum()
            scaler.scale(loss).backward()
            if clips:
                scaler.unscale_(optimizer)
                clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
        return model.head.weight, scaler.get_scale()

    assert compare(ours, train)[1] == 2**15


def test_autocast_leaves_the_vectors_in_float32(ours):
    def body(model, optimizer, step):
        with torch.autocast(ours.device.type, torch.bfloat16):
            assert model.features["one"](model.ids(0, 1)).dtype == torch.float32
            loss = model(step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    compare(ours, loop(body, lr=0.3), tolerance=1e-3)


def test_a_compiled_step_trains(ours):
    def train(side):
        model = side.collection({"bags": side.bag()})
        optimizer = side.optim.SGD(model.parameters(), lr=0.1)

        def step(ids):
            model.zero_grad()
            model({"bags": ids.T})["bags"].square().sum().backward()
            clip_grad_norm_(model.parameters(), 1)
            optimizer.step()

        step = torch.compile(step, backend="eager") if side is ours else step
        for number in range(2):
            step(side.ids(number, 3, 20))

    compare(ours, train)


@pytest.mark.parametrize("clips", [False, True])
def test_modules_that_share_a_table_get_one_update_with_all_gradients(ours, clips):
    def train(side):
        embedding, tied = side.embedding(), side.bag(mode="mean")
        tied.weight = embedding.weight
        modules = {"a": embedding, "b": embedding, "tied": tied, "other": side.bag_on(embedding)}
        model = side.collection(modules)
        optimizer = side.optim.Adagrad(model.parameters(), lr=0.1, eps=0.01)
        for step in range(2):
            optimizer.zero_grad()
            ids = side.ids(step, 4, 20, 3)
            inputs = {"a": ids[0, :, 0], "b": ids[1, :, 0], "tied": ids[2], "other": ids[3]}
            torch.stack([*model(inputs).values()]).prod(0).sum().backward()
            if clips:
                clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()

    compare(ours, train)


def test_per_sample_weights_are_learned_and_the_last_offset_may_be_given(ours):
    def train(side):
        bag = side.bag(True, mode="sum", include_last_offset=True)
        weights = torch.linspace(0, 1, 300, device=side.device, requires_grad=True)
        offsets = torch.tensor([0, 100, 100, 300], dtype=torch.int32, device=side.device)
        optimizer = side.optim.SGD([*bag.parameters(), weights], lr=0.001)
        for step in range(3):
            optimizer.zero_grad()
            bag.requires_grad_(step < 2)
            bag(side.ids(step, 300), offsets, weights).square().sum().backward()
            optimizer.step()
        return weights

    compare(ours, train)


@also_in_process
def test_inputs_gradients_and_results_may_be_changed_in_place(ours, monkeypatch):
    monkeypatch.setattr("hashery.torch._gradient._MOST_PARTS", 3)

    def train(side):
        embedding = side.embedding()
        optimizer = side.optim.SGD(embedding.parameters(), lr=0.1)
        ids, gradient = side.ids(0, 5, 2), torch.ones(5, 2, WIDTH, device=side.device)
        for step in range(9):
            embedding(ids.copy_(side.ids(step, 5, 2))).mul_(2).backward(gradient.fill_(step / 9))
        ids.zero_(), gradient.zero_()
        optimizer.step()

    compare(ours, train)


@pytest.mark.parametrize(
    ("transport", "dtype", "lends"),
    [
        ("auto", torch.float32, True),
        ("auto", torch.bfloat16, False),
        ("in_process", torch.float32, False),
    ],
)
def test_a_collections_repeated_calls_give_the_bits_of_its_modules_alone(
    client, name, torch_device, dtype, lends, monkeypatch
):
    if not lends:
        monkeypatch.setattr("hashery._transport.loans.MOST_LENT_HOST_BYTES", 0)
    monkeypatch.setattr("hashery._embeddings.prepared._LEAST_LENT_BYTES", 1)
    monkeypatch.setattr("hashery.torch._held._LEAST_BORROWED_BYTES", 1)

    def modules(run):
        def create(kind, part, width, **options):
            start = hashery.Normal(seed=width)
            return kind.create(client, f"{name}.{run}.{part}", width, init=start, **options)

        return {
            "matrix": create(Embedding, "a", 3, padding_idx=1),
            "ragged": create(EmbeddingBag, "b", 2, mode="sum"),
            "ended": create(EmbeddingBag, "c", 3, include_last_offset=True),
            "even": create(EmbeddingBag, "d", 1, mode="sum"),
        }

    def train(model):
        model.to(torch_device, dtype)
        optimizer, results = optim.Adagrad(model.parameters(), lr=0.1), []
        random = torch.Generator().manual_seed(0)
        for step, size in enumerate([4, 4, 4, 7, 0, 2, 2, 2, 2, 2, 2]):
            ids = torch.randint(9, (size, 2), generator=random).to(torch_device)
            splits = torch.tensor([0, size, 2 * size], device=torch_device)
            inputs = {
                "matrix": ids.T,
                "ragged": (ids.flatten().int(), splits[:2].int(), ids.flatten() / 4),
                "ended": (ids.flatten(), splits),
                "even": (ids, None, ids / 2),
            }
            model["ended"].requires_grad_(step != 7)
            model["ended"].mode = "sum" if step == 9 else "mean"
            with torch.inference_mode():
                results.append(model(inputs))
            optimizer.zero_grad()
            used = [*model(inputs).values()][step == 6 :]
            sum(x.square().sum() for x in used).backward()
            ids.zero_()
            optimizer.step()
        return results, [module.state_dict() for module in model.values()]

    expected, usual_calls = train(Dict(modules("alone"))), []
    real = hashery.Client.update_many
    monkeypatch.setattr(hashery.Client, "update_many", lambda *x: usual_calls.append(real(*x)))
    torch.testing.assert_close(train(EmbeddingCollection(modules("all"))), expected, rtol=0, atol=0)
    # The first step, that with an unused result, and those with other settings.
    if torch_device.type in ("cpu", client.info().device[:4]):
        assert len(usual_calls) == 4


def test_repeated_calls_go_on_through_a_restart_and_a_load(cpu_deployment):
    def create(name):
        return Embedding.create(cpu_deployment.client, name, 1, init=0, durability="sync")

    model = EmbeddingCollection({name: create(name) for name in "ab"})
    optimizer, inputs = optim.SGD(model.parameters(), lr=1), dict.fromkeys("ab", torch.tensor([5]))
    for step in range(9):
        optimizer.zero_grad()
        if step == 2:
            cpu_deployment.restart(signal.SIGKILL)
        vectors = model(inputs)
        assert [x.item() for x in vectors.values()] == [-step, -2 * step]
        (vectors["a"] + 2 * vectors["b"]).backward()
        if step == 5:
            cpu_deployment.restart(signal.SIGKILL)
        if step == 7:
            model.load_state_dict(model.state_dict())
        optimizer.step()


class Rows(Model):
    """Its results are joined by rows, so that their gradients are contiguous."""

    def forward(self, step):
        inputs = {
            "one": self.ids(step, 50),
            "sum": self.ids(step, 40, 2),
            "mean": self.ids(step, 9, 3),
        }
        joined = torch.cat([*self.features(inputs).values()])
        return (joined * self.head.weight[:, :WIDTH] - self.head.bias).square().sum() / 100


@pytest.mark.parametrize("transport", ["in_process"])
@pytest.mark.parametrize(
    "body",
    [plain, accumulated, used_twice, never_zeroed_and_stepped_twice, clipped(divided_by_hand)],
)
def test_gradients_that_are_borrowed_give_pytorchs_weights(ours, body, monkeypatch):
    monkeypatch.setattr("hashery.torch._held._LEAST_BORROWED_BYTES", 1)
    compare(ours, loop(body, model=Rows))


@pytest.mark.parametrize("transport", ["in_process"])
@pytest.mark.parametrize("alone", [False, True])
def test_a_large_gradient_is_not_copied_and_must_last_until_the_step(
    client, name, torch_device, alone, monkeypatch
):
    monkeypatch.setattr("hashery.torch._held._LEAST_BORROWED_BYTES", 1)
    module = Embedding.create(client, name, 2, init=0)
    model, optimizer = EmbeddingCollection({"a": module}), optim.SGD(module.parameters(), lr=1)
    ids, gradient = torch.arange(3, device=torch_device), torch.ones(3, 2, device=torch_device)

    def backward():
        (module(ids) if alone else model({"a": ids})["a"]).backward(gradient)

    with monkeypatch.context() as patch:
        patch.setattr("hashery.torch._held.HeldGradients._keep_copies", None)
        for _ in range(3):
            optimizer.zero_grad()
            backward()
            optimizer.step()
    optimizer.zero_grad()
    backward()
    module.weight.grad.mul_(2)
    optimizer.step()
    assert (module(ids).tolist(), gradient.tolist()) == ([[-5, -5]] * 3, [[1, 1]] * 3)

    optimizer.zero_grad()
    backward()
    gradient.zero_()
    with pytest.raises(hashery.FailedPreconditionError, match="changed in place after backward"):
        optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    optimizer.zero_grad()
    # A buffer that is filled anew for each part of a batch.
    for part in (1, 2):
        vectors = module(ids) if alone else model({"a": ids})["a"]
        vectors.backward(gradient.fill_(part))
    optimizer.step()
    assert module(ids).tolist() == [[-8, -8]] * 3


@pytest.mark.parametrize("transport", ["in_process"])
@pytest.mark.parametrize("lr", [None, 1])
def test_a_gradient_of_zeros_may_have_no_memory(cpu_client, name, lr, monkeypatch):
    monkeypatch.setattr("hashery.torch._held._LEAST_BORROWED_BYTES", 1)
    module = Embedding.create(cpu_client, name, 2, init=3, lr=lr)
    module(torch.tensor([5])).sgn().sum().backward()
    optim.SGD(module.parameters(), lr=1).step()
    assert module(torch.tensor([5])).tolist() == [[3, 3]]


@pytest.mark.parametrize("transport", ["grpc"])
def test_training_over_grpc_gives_pytorchs_weights(ours):
    compare(ours, loop(plain, "Adagrad", eps=0.01))


def test_shards_give_pytorchs_weights(cluster, name, torch_device):
    compare(Ours(cluster.client, name, torch_device), loop(accumulated, "Adagrad", eps=0.01))


def test_a_step_is_two_calls_whatever_the_number_of_tables(ours, monkeypatch):
    model, calls = Model(ours), []
    for method in ("pool_many", "update_many"):
        real = getattr(hashery.Client, method)
        spy = lambda self, entries, real=real: calls.append(len(entries)) or real(self, entries)  # noqa: E731
        monkeypatch.setattr(hashery.Client, method, spy)
    monkeypatch.delattr(torch, "unique")
    optimizer = optim.Adam(model.parameters())
    scaler = torch.amp.GradScaler(ours.device.type)
    scaler.scale(model(0)).backward()
    scaler.step(optimizer)
    model.zero_grad()
    assert calls == [3, 3]


def test_two_columns_and_two_servers_train_together(cpu_client, cpu_deployment, name):
    table = cpu_client.create_table(name, columns=dict.fromkeys("ab", ("float32", 1)))
    far = Embedding.create(cpu_deployment.client, name, 1, init=0)
    modules = {"type": Embedding(table, column="a"), "items": Embedding(table, column="b")}
    model = EmbeddingCollection({**modules, "far": far})
    optimizer, inputs = optim.SGD(model.parameters(), lr=1), dict.fromkeys(model, torch.tensor([5]))
    torch.cat([*model(inputs).values()]).backward(torch.tensor([[1.0], [2], [3]]))
    optimizer.step()
    assert [x.item() for x in model(inputs).values()] == [-1, -2, -3]


def test_a_collection_runs_its_modules_hooks(cpu_client, name):
    model = EmbeddingCollection({x: Embedding.create(cpu_client, name, 1, init=1) for x in "ab"})
    model["a"].register_forward_hook(lambda module, inputs, output: 2 * output)
    vectors = model(dict.fromkeys("ab", torch.tensor([5])))
    assert [(name, x.item()) for name, x in vectors.items()] == [("a", 2), ("b", 1)]


def test_a_collection_runs_a_forward_that_is_set_after_its_first_calls(cpu_client, name):
    model = EmbeddingCollection({"a": Embedding.create(cpu_client, name, 1, init=1)})
    inputs = {"a": torch.tensor([5])}
    assert [model(inputs)["a"].item() for _ in range(2)] == [1, 1]
    model["a"].forward = lambda ids: ids
    assert model(inputs)["a"].item() == 5


def test_only_a_lookup_that_can_train_inserts(ours):
    embedding, ids = ours.embedding(), ours.ids(0, 2, 3)
    previews = []
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            previews.append(embedding(ids))
    previews.append(embedding.requires_grad_(False)(ids))
    assert len(embedding.table) == 0
    assert not any(preview.requires_grad for preview in previews)
    vectors = embedding.requires_grad_().eval()(ids)
    assert len(embedding.table) == len(ids.unique())
    assert all(torch.equal(preview, vectors) for preview in previews)
    vectors.sum().backward()
    assert torch.equal(ours.vectors()[0], ours.starts[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_converting_a_model_changes_the_results_and_not_the_table(
    client, name, torch_device, dtype
):
    bag = EmbeddingBag.create(client, name, 2, init=1)
    optimizer = optim.SGD(bag.parameters(), lr=2**-20)
    vectors = bag.to(torch_device, dtype)(torch.tensor([[5, 5]], device=torch_device))
    assert (vectors.dtype, bag.weight.dtype, bag.weight.device) == (dtype, dtype, torch_device)
    vectors.sum().backward()
    optimizer.step()
    assert bag.table.find([5])["embedding"].tolist() == [[1 - 2**-20] * 2]


@also_in_process
def test_work_on_another_cuda_stream_is_ordered(client, name, torch_device):
    if torch_device.type != "cuda":
        pytest.skip("only CUDA has streams")
    embedding = Embedding.create(client, name, 64, init=1)
    optimizer = optim.SGD(embedding.parameters(), lr=1)
    with torch.cuda.stream(torch.cuda.Stream()):
        ids = torch.arange(100_000, device=torch_device)
        loss = (embedding(ids) * ids[:, None]).sum()
        torch.cuda._sleep(10**8)
        loss.backward()
    optimizer.step()
    assert torch.equal(embedding(ids), (1.0 - ids[:, None]).expand(-1, 64))


@pytest.mark.parametrize("key", ["uint64", "uint8", ("int32", 3)])
def test_any_key_type_can_be_clipped(cpu_client, name, torch_device, key):
    bag = EmbeddingBag.create(cpu_client, name, 1, key=key, init=0, mode="sum")
    ids = torch.tensor([[7, 200, 7]], device=torch_device)
    ids = ids[..., None].expand(1, 3, 3) if key == ("int32", 3) else ids.to(getattr(torch, key))
    optimizer = optim.SGD(bag.parameters(), lr=1)
    (bag(ids) + bag(ids)).backward()
    assert bag.weight.grad.tolist() == [[4], [2]]
    clip_grad_value_(bag.parameters(), 3)
    optimizer.step()
    assert bag(ids).item() == -8


def test_empty_batches_train_nothing(cpu_client, name):
    bag = EmbeddingBag.create(cpu_client, name, 2, padding_idx=0)
    optimizer, none = optim.Adam(bag.parameters()), torch.zeros(0, dtype=torch.int64)
    for inputs in ((none, none), (none, torch.tensor([0])), (torch.tensor([[0]]),)):
        bag(*inputs).sum().backward()
    for norm, foreach in ((2, False), ("inf", False), ("inf", True)):
        assert clip_grad_norm_(bag.parameters(), 1, norm, foreach=foreach) == 0
    optimizer.step()
    assert len(bag.table) == 0


@also_in_process
def test_a_gradient_that_is_not_finite_changes_nothing(ours):
    model = Model(ours)
    optimizer, head = optim.SGD(model.parameters(), lr=0.1), model.head.weight.clone()
    (model(0) + torch.nan * model.features["sum"](ours.ids(0, 1, 1)).sum()).backward()
    with pytest.raises(hashery.InvalidArgumentError, match="finite"):
        optimizer.step()
    torch.testing.assert_close(
        (ours.vectors(), model.head.weight), (ours.starts, head), rtol=0, atol=0
    )


@pytest.mark.parametrize("scales", [False, True])
def test_the_gradient_of_padding_or_of_an_empty_bag_may_be_anything(cpu_client, name, scales):
    embedding = Embedding.create(cpu_client, name, 1, init=0, padding_idx=0)
    bags = [EmbeddingBag(embedding.table, padding_idx=x) for x in (0, None)]
    ids, gradient = torch.tensor([5, 0]), torch.tensor([[1], [torch.nan]])
    for module, inputs in (
        (embedding, [ids]),
        (bags[0], [ids[:, None]]),
        (bags[1], [ids[:1], torch.tensor([0, 1])]),
    ):
        optimizer = optim.SGD(module.parameters(), lr=1)
        scaler = torch.amp.GradScaler("cpu", enabled=scales)
        scaler.scale(module(*inputs)).backward(gradient)
        scaler.step(optimizer)
    assert embedding(ids).tolist() == [[-3], [0]]


def test_gradients_that_no_optimizer_will_apply_are_warned_of(cpu_client, name):
    embedding, ids = Embedding.create(cpu_client, name, 2), torch.tensor([5])
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        embedding(ids).sum().backward()
    with pytest.warns(UserWarning, match="nothing applies.*hashery.torch.optim.*lr="):
        embedding(ids).sum().backward()


@pytest.mark.parametrize(
    "combine",
    [
        lambda weight, saved: setattr(weight, "grad", saved),
        lambda weight, saved: weight.grad.add_(saved / 2),
        lambda weight, saved: saved + weight.grad,
        lambda weight, saved: torch._foreach_add_([weight.grad], [saved]),
    ],
    ids=["assigned", "added", "added_to", "foreach"],
)
def test_a_saved_gradient_combines_only_with_one_of_the_same_ids(cpu_client, name, combine):
    module = Embedding.create(cpu_client, name, 2)

    def backward(ids):
        module.zero_grad()
        module(torch.tensor(ids)).sum().backward()

    backward([1, 2, 2])
    saved = module.weight.grad.clone()
    backward([2, 1])
    combine(module.weight, saved)
    backward([2, 3])
    with pytest.raises(hashery.FailedPreconditionError, match="rows are those of different ids"):
        combine(module.weight, saved)
    assert module.weight.grad.tolist() == [[1, 1], [1, 1]]
