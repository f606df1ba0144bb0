"""A collection joins its modules' calls, and gives what the modules give alone."""

import signal

import pytest

import hashery

torch = pytest.importorskip("torch")
from sides import Dict, Model, Ours  # noqa: E402

from hashery.torch import Embedding, EmbeddingBag, EmbeddingCollection, optim  # noqa: E402


def test_a_step_is_two_calls_whatever_the_number_of_tables(client, name, torch_device, monkeypatch):
    model, calls = Model(Ours(client, name, torch_device)), []
    for method in ("pool_many", "update_many"):
        real = getattr(hashery.Client, method)
        spy = lambda self, entries, real=real: calls.append(len(entries)) or real(self, entries)  # noqa: E731
        monkeypatch.setattr(hashery.Client, method, spy)
    monkeypatch.delattr(torch, "unique")
    optimizer = optim.Adam(model.parameters())
    scaler = torch.amp.GradScaler(torch_device.type)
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
