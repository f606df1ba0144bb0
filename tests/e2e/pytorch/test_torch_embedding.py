"""hashery.torch.Embedding, against torch.nn.Embedding under torch.optim.SGD."""

import copy
import io
import warnings

import pytest

import hashery

torch = pytest.importorskip("torch")
from hashery.torch import Embedding  # noqa: E402


def stored(embedding, ids):
    return embedding.table.find(ids)["embedding"]


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.fixture
def zeros(client, name):
    return Embedding.create(client, name, 2, lr=0.5, init=0)


def test_a_training_loop_gives_what_pytorchs_own_embedding_gives(client, name, torch_device):
    torch.manual_seed(0)
    ids = torch.randint(-(2**62), 2**62, (3000,)).to(torch_device)
    ours = Embedding.create(client, name, 16, lr=0.5, dtype=torch.float64)
    start = stored(ours, ids)
    theirs = torch.nn.Embedding.from_pretrained(start.clone(), freeze=False)
    head = torch.nn.Linear(16, 1, dtype=torch.float64)
    models = [torch.nn.Sequential(e, copy.deepcopy(head)).to(torch_device) for e in (ours, theirs)]
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.5) for model in models]

    seen = set()
    for _ in range(5):
        picks = torch.randint(3000, (2, 500, 3)).to(torch_device)
        seen.update(picks.flatten().tolist())
        for model, optimizer, batch in zip(models, optimizers, (ids[picks], picks), strict=True):
            optimizer.zero_grad()
            (model(batch[0]) * model(batch[1]) - 1).square().mean().backward()
            optimizer.step()

    assert (stored(ours, ids) - start).abs().max() > 1e-4
    torch.testing.assert_close(stored(ours, ids), theirs.weight.detach(), rtol=0, atol=1e-12)
    assert len(ours.table) == len(seen) < 3000


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_repeated_id_gets_the_sum_of_its_gradients(client, name, torch_device, dtype):
    embedding = Embedding.create(client, name, 2, lr=0.5, init=0, dtype=dtype)
    ids = torch.tensor([7] * 4096 + [3], device=torch_device)
    vectors = embedding(ids)
    assert (vectors.dtype, vectors.device) == (getattr(torch, dtype), torch_device)
    vectors.sum().backward()
    assert stored(embedding, ids[-2:]).tolist() == [[-2048, -2048], [-0.5, -0.5]]


def test_evaluation_changes_nothing_and_shows_what_training_starts_from(client, name, torch_device):
    embedding = Embedding.create(client, name, 4).eval()
    ids = torch.tensor([[5, 9], [9, -1]], device=torch_device)
    preview = embedding(ids)
    assert not preview.requires_grad
    assert len(embedding.table) == 0
    assert_same(embedding.train()(ids).detach(), preview)
    assert len(embedding.table) == 3


def test_only_backward_updates_and_each_does_so_once(zeros, torch_device):
    ids = torch.tensor([5], device=torch_device)
    scale = torch.ones((), device=torch_device, requires_grad=True)
    with torch.no_grad():
        assert not zeros(ids).requires_grad
    vectors = zeros(ids)
    loss = (vectors * scale).sum()
    torch.autograd.grad(loss, [scale, vectors], retain_graph=True)
    assert stored(zeros, ids).tolist() == [[0, 0]]
    for lr, expected in ((0.5, -0.5), (0, -0.5), (2, -2.5)):
        zeros.lr = lr
        loss.backward(retain_graph=True)
        assert stored(zeros, ids).tolist() == [[expected] * 2]


def test_an_id_erased_before_backward_stays_erased(zeros, torch_device):
    vectors = zeros(torch.tensor([5, 9], device=torch_device))
    zeros.table.erase([5])
    vectors.sum().backward()
    got = zeros.table.find([5, 9])
    assert got.found.tolist() == [False, True]
    assert got["embedding"][1].tolist() == [-0.5, -0.5]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_updates_that_round_away_are_warned_of_once(cpu_client, name, torch_device, dtype):
    embedding = Embedding.create(cpu_client, name, 2, lr=0.25, init=1, dtype=dtype)
    ids = torch.tensor([1], device=torch_device)
    embedding(ids).sum().backward()
    embedding.lr = 1e-4
    with pytest.warns(RuntimeWarning, match=f"{dtype} and was rounded away"):
        embedding(ids).sum().backward()
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        embedding(ids).sum().backward()
    assert stored(embedding, ids).tolist() == [[0.75, 0.75]]


def test_an_update_that_is_not_finite_is_left_out_with_a_warning(cpu_client, name):
    embedding = Embedding.create(cpu_client, name, 2, lr=1, init=0, dtype="float16")
    loss = embedding(torch.tensor([5, 5, 9])).float().sum()
    with pytest.warns(RuntimeWarning, match="not finite"):
        (loss * 60_000).backward()
    assert not stored(embedding, [5, 9]).any()


def test_a_failed_update_raises_from_backward(client, zeros, torch_device):
    loss = zeros(torch.tensor([5], device=torch_device)).sum()
    client.delete(zeros.table.name)
    with pytest.raises(hashery.NotFoundError):
        loss.backward()


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (4, 3)])
@pytest.mark.parametrize("key", [("int64", ()), ("uint64", ()), ("int32", (3,))])
def test_ids_may_have_any_shape_and_any_key_type(cpu_client, name, torch_device, key, shape):
    embedding = Embedding.create(cpu_client, name, 2, key=key, lr=1)
    numbers = torch.randint(-2, 2, (*shape, *key[1]), generator=torch.Generator().manual_seed(0))
    ids = numbers.to(torch_device)
    ids = ids.view(torch.uint64) if key[0] == "uint64" else ids
    vectors = embedding(ids)
    assert vectors.shape == (*shape, 2)
    assert_same(vectors.detach().reshape(-1, 2), stored(embedding, ids.reshape(-1, *key[1])))
    vectors.sum().backward()


def test_work_on_another_cuda_stream_is_ordered(client, name, torch_device):
    if torch_device.type != "cuda":
        pytest.skip("only CUDA has streams")
    embedding = Embedding.create(client, name, 64, lr=1, init=1)
    with torch.cuda.stream(torch.cuda.Stream()):
        ids = torch.arange(100_000, device=torch_device)
        (embedding(ids) * ids[:, None]).sum().backward()
        assert_same(embedding(ids).detach(), (1.0 - ids[:, None]).expand(-1, 64))


def test_a_compiled_model_trains_the_table(cpu_client, name, torch_device):
    embedding = Embedding.create(cpu_client, name, 2, lr=0.5, init=1)
    model = torch.compile(lambda ids: embedding(ids + 1).square().sum(), backend="eager")
    assert model(torch.tensor([4], device=torch_device)).item() == 2
    model(torch.tensor([4], device=torch_device)).backward()
    assert stored(embedding, [5]).tolist() == [[0, 0]]


def test_create_makes_a_table_for_training_or_opens_it(cpu_client, name):
    first = Embedding.create(cpu_client, name, 4, max_rows=10)
    info = first.table.describe()
    assert (info.durability, info.max_rows) == ("snapshot", 10)
    assert repr(first) == f"Embedding({name!r}, 4, lr=0.01)"
    ids = torch.tensor([7])
    first(ids).sum().backward()
    assert_same(Embedding.create(cpu_client, name, 4)(ids), first(ids))
    with pytest.raises(hashery.AlreadyExistsError):
        Embedding.create(cpu_client, name, 5)


def test_two_tables_start_an_id_from_different_vectors(cpu_client, name):
    users, items = (Embedding.create(cpu_client, f"{name}.{part}", 4) for part in "ab")
    assert (stored(users, [7]) != stored(items, [7])).all()


def test_any_column_of_vectors_can_be_trained_alone(cpu_client, name):
    table = cpu_client.create_table(name, columns={"hits": "int64", "v": ("float32", 2)})
    table.insert([5], {"hits": [3]})
    Embedding(table, column="v", lr=1)(torch.tensor([5])).sum().backward()
    got = table.find([5])
    assert (got["hits"].tolist(), got["v"].tolist()) == ([3], [[-1, -1]])
    with pytest.raises(hashery.InvalidArgumentError, match=r"got 'hits'.*has hits int64, v float"):
        Embedding(table, column="hits")


def test_a_saved_module_trains_the_same_table(cpu_client, name):
    embedding = Embedding.create(cpu_client, name, 2, lr=0.5, init=0)
    torch.save(embedding, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for module in (loaded, copy.deepcopy(embedding)):
        module(torch.tensor([5])).sum().backward()
    assert stored(embedding, [5]).tolist() == [[-1, -1]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lr": -1}, "lr: got -1"),
        ({"lr": float("nan")}, "lr: got nan"),
        ({"embedding_dim": 0}, "embedding_dim: got 0"),
        ({"dtype": torch.int32}, "dtype: got torch.int32"),
    ],
)
def test_a_wrong_argument_makes_no_table(cpu_client, name, options, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        Embedding.create(cpu_client, name, **{"embedding_dim": 2, **options})
    with pytest.raises(hashery.NotFoundError):
        cpu_client.table(name)


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ([[1, 2, 3]], "expected a torch.Tensor"),
        (torch.ones(1, 3), r"got torch.float32\[1, 3\], expected integers \[..., 3\]"),
        (torch.ones(3, 2, dtype=torch.int32), r"got torch.int32\[3, 2\]"),
        (torch.full((1, 3), 2**40), "int32"),
    ],
)
def test_wrong_ids_are_refused(cpu_client, name, ids, cause):
    embedding = Embedding.create(cpu_client, name, 2, key=("int32", 3))
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        embedding(ids)
    assert len(embedding.table) == 0
