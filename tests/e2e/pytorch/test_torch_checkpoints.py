"""Tables in a `state_dict`, in the files of `tables_in`, and in pickles."""

import contextlib
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest

import hashery

torch = pytest.importorskip("torch")
from sides import Model, Ours  # noqa: E402

from hashery.torch import Embedding, EmbeddingBag, optim, tables_in  # noqa: E402

IDS = torch.tensor([5, 9, -4])


def through_a_file(state, weights_only=True):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=weights_only)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def train(model, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        model(step).backward()
        optimizer.step()


def check_resume(first, second, kind, place):
    """The second side's tables have been trained on other ids before they are loaded."""
    unbroken, resumed = Model(first), Model(second)
    optimizers = [getattr(optim, kind)(x.parameters(), lr=0.1) for x in (unbroken, resumed)]
    train(resumed, optimizers[1], [9])
    train(unbroken, optimizers[0], range(2))
    with place():
        saved = through_a_file([unbroken.state_dict(), optimizers[0].state_dict()])
    train(unbroken, optimizers[0], range(2, 4))
    with place():
        resumed.load_state_dict(saved[0])
    optimizers[1].load_state_dict(saved[1])
    train(resumed, optimizers[1], range(2, 4))
    assert not [x.name for x in second.client.list() if "loading" in x.name]
    assert [len(x.table) for x in second.modules] == [len(x.table) for x in first.modules]
    return (second.vectors(), resumed.head.weight), (first.vectors(), unbroken.head.weight)


@pytest.fixture(params=["tensors", "files"])
def place(request, tmp_path):
    return (
        contextlib.nullcontext if request.param == "tensors" else lambda: tables_in(tmp_path / "x")
    )


@pytest.mark.parametrize("kind", ["Adagrad", "Adam"])
def test_a_resumed_run_equals_an_unbroken_one(client, name, torch_device, kind, place):
    sides = (Ours(client, f"{name}{x}", torch_device) for x in "ab")
    assert_same(*check_resume(*sides, kind, place))


def test_so_it_does_on_shards(cluster, name, place):
    sides = (Ours(cluster.client, f"{name}{x}", torch.device("cpu")) for x in "ab")
    assert_same(*check_resume(*sides, "Adam", place))


def test_tensors_load_onto_another_number_of_shards(cluster, cpu_client, name, tmp_path):
    sides = [Ours(x, name, torch.device("cpu")) for x in (cpu_client, cluster.client)]
    torch.testing.assert_close(*check_resume(*sides, "SGD", contextlib.nullcontext))
    with tables_in(tmp_path), pytest.raises(RuntimeError, match="files are of 1 servers, not 3"):
        sides[1].modules[0].load_state_dict(sides[0].modules[0].state_dict())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("lr", [None, 1])
def test_a_load_restores_rows_other_columns_and_later_ids(cpu_client, name, place, lr, dtype):
    def create(name, seed):
        columns = {"embedding": (dtype, 2), "hits": "uint64"}
        defaults = {"embedding": hashery.Normal(seed=seed)}
        table = cpu_client.create_table(name, columns=columns, defaults=defaults, reuse_rows=False)
        return Embedding(table, lr=lr)

    source, target = create(name, 1), create(f"{name}.other", 2)
    source.table.insert([5, 7, 9, 8], {"hits": [1, 2, 3, 4]})
    source.table.erase([7, 8])
    with place():
        state = source.state_dict()
        target.table.insert([1])
        target.load_state_dict(state)
    assert_same(target(IDS), source(IDS))
    got = target.table.find([5, 9, -4, 1])
    assert (got.rows.tolist(), got["hits"].tolist()) == ([0, 2, 4, -1], [1, 3, 0, 0])


def test_a_state_dict_stays_while_training_goes_on(cpu_client, name):
    embedding = Embedding.create(cpu_client, name, 2, lr=1)
    best = embedding(IDS).detach()
    state = embedding.state_dict()
    embedding(IDS).sum().backward()
    embedding.load_state_dict(state)
    assert_same(embedding(IDS).detach(), best)


def test_a_shared_table_is_saved_once(cpu_client, name):
    embedding = Embedding.create(cpu_client, name, 2)
    state = torch.nn.Sequential(embedding, EmbeddingBag(embedding.table)).state_dict()
    assert state["0.table.columns.embedding"] is state["1.table.columns.embedding"]


def test_pytorchs_own_weights_load_and_reset_the_optimizer_state(cpu_client, name):
    theirs = torch.nn.Sequential(torch.nn.Embedding(10, 2, padding_idx=0))
    ours = torch.nn.Sequential(Embedding.create(cpu_client, name, 2, padding_idx=0))
    optimizer = optim.Adam(ours.parameters())
    ours(IDS).sum().backward()
    optimizer.step()
    ours.load_state_dict(theirs.state_dict())
    assert_same(ours(torch.arange(10)), theirs(torch.arange(10)))
    info = ours[0].table.describe()
    assert (info.size, info.state_columns, info.steps) == (10, {}, {})


def test_a_checkpoint_loads_into_a_table_of_another_dtype(cpu_client, name):
    source = Embedding.create(cpu_client, name, 2, init=0.1)
    target = Embedding.create(cpu_client, f"{name}.half", 2, init=0, dtype="float16")
    expected = source(IDS).half()
    target.load_state_dict(source.state_dict())
    assert_same(target(IDS), expected)


def test_a_checkpoint_that_does_not_fit_is_refused_and_changes_nothing(cpu_client, name, tmp_path):
    def state_of(width, ids):
        module = Embedding.create(cpu_client, f"{name}.{width}", width)
        module(ids)
        return module.state_dict()

    target = Embedding.create(cpu_client, name, 2, padding_idx=0, max_rows=3, when_full="evict")
    before, fitting = target(IDS), state_of(2, IDS)
    with tables_in(tmp_path):
        in_files = state_of(3, IDS)
    for state, cause in (
        ({}, 'Missing key.*"table"'),
        (state_of(3, IDS), r"has key int64 and columns embedding\[3\], not .*embedding\[2\]"),
        (
            {k: x for k, x in fitting.items() if k != "table.keys"},
            'lacks the table\'s tensor "keys"',
        ),
        ({**fitting, "table.keys": IDS[:2]}, "differ in length"),
        ({**fitting, "table.definition": torch.tensor([255], dtype=torch.uint8)}, "damaged"),
        ({"weight": torch.zeros(2, 3)}, r"shape \[n, 2\]"),
        ({"weight": torch.ones(2, 2)}, "row 0 is not zero"),
        (in_files, "tables_in"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            target.load_state_dict(state)
    with tables_in(tmp_path), pytest.raises(RuntimeError, match="unlike"):
        target.load_state_dict(in_files)
    with pytest.raises(hashery.ResourceExhaustedError):
        target.load_state_dict(state_of(2, torch.arange(9)))
    assert target.load_state_dict({}, strict=False).missing_keys == ["table"]
    assert_same(target(IDS), before)
    assert not [x.name for x in cpu_client.list() if "loading" in x.name]


def test_a_pickled_model_loads_only_while_its_table_is_unchanged(cpu_client, name):
    embedding = Embedding.create(cpu_client, name, 2, init=1)
    pair = embedding, optim.SGD(embedding.parameters(), lr=1)
    saved, for_worker = pickle.dumps(pair), ForkingPickler.dumps(pair)
    for loaded, optimizer in (through_a_file(pair, False), pickle.loads(for_worker)):
        loaded(IDS).sum().backward()
        optimizer.step()
    assert (embedding(IDS) == -1).all()
    with pytest.raises(hashery.FailedPreconditionError, match=r"has changed.*model.state_dict\(\)"):
        pickle.loads(saved)
    assert (pickle.loads(for_worker)[0](IDS) == -1).all()


def test_a_checkpoint_loads_into_the_memory_that_the_module_chose(client, name):
    plain = Embedding.create(client, f"{name}.plain", 4)
    large = Embedding.create(client, name, 4, host_columns=["embedding"])
    optimizer = optim.Adagrad(plain.parameters(), lr=0.1)
    plain(IDS).sum().backward()
    optimizer.step()
    large.load_state_dict(plain.state_dict())
    assert large.table.describe().host_columns == ("embedding", "embedding.sum")
    plain.load_state_dict(large.state_dict())
    assert plain.table.describe().host_columns == ()
    assert_same(large(IDS), plain(IDS))


def test_a_load_loses_no_row_to_admission(cluster, cpu_client, name):
    one, sharded = (
        Embedding.create(x, name, 2, admit_after=2) for x in (cpu_client, cluster.client)
    )
    one(torch.tensor([5, 9, 5]))
    sharded.load_state_dict(one.state_dict())
    assert (sharded.table.find([5, 9]).rows >= 0).tolist() == [True, False]
    one.load_state_dict({"weight": torch.ones(3, 2)})
    assert len(one.table) == 3


def test_files_keep_the_counts_of_admission_and_frequency(client, name, tmp_path):
    options = {"max_rows": 20, "when_full": "evict", "evict_by": "frequency", "admit_after": 2}
    unbroken, resumed = (Embedding.create(client, name + x, 2, lr=0.5, **options) for x in "ab")
    batches = torch.randint(60, (20, 16), generator=torch.Generator().manual_seed(1))
    for step, ids in enumerate(batches):
        if step == 10:
            with tables_in(tmp_path):
                resumed.load_state_dict(through_a_file(unbroken.state_dict()))
        for module in (unbroken, resumed) if step >= 10 else (unbroken,):
            module(ids).square().sum().backward()
    with torch.no_grad():
        assert_same(resumed(torch.arange(60)), unbroken(torch.arange(60)))
    assert unbroken.table.describe().evicted > 20
