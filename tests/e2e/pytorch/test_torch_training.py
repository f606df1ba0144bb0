"""Ordinary training code gives tables the weights that it gives PyTorch's own embeddings."""

import pytest
from deployment import also_in_process

torch = pytest.importorskip("torch")
from sides import WIDTH, Model, Ours, compare  # noqa: E402
from torch.nn.utils import clip_grad_norm_, clip_grad_value_  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from hashery.torch import Embedding, EmbeddingBag, optim  # noqa: E402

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


@pytest.mark.parametrize("transport", ["grpc"])
def test_training_over_grpc_gives_pytorchs_weights(ours):
    compare(ours, loop(plain, "Adagrad", eps=0.01))


def test_shards_give_pytorchs_weights(cluster, name, torch_device):
    compare(Ours(cluster.client, name, torch_device), loop(accumulated, "Adagrad", eps=0.01))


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


def test_empty_batches_train_nothing(cpu_client, name):
    bag = EmbeddingBag.create(cpu_client, name, 2, padding_idx=0)
    optimizer, none = optim.Adam(bag.parameters()), torch.zeros(0, dtype=torch.int64)
    for inputs in ((none, none), (none, torch.tensor([0])), (torch.tensor([[0]]),)):
        bag(*inputs).sum().backward()
    for norm, foreach in ((2, False), ("inf", False), ("inf", True)):
        assert clip_grad_norm_(bag.parameters(), 1, norm, foreach=foreach) == 0
    optimizer.step()
    assert len(bag.table) == 0
