"""The modules' arguments and refusals, and those with `lr=`, whose `backward()` updates."""

import copy
import io

import pytest

import hashery

torch = pytest.importorskip("torch")
from hashery.torch import Embedding, EmbeddingBag, EmbeddingCollection, optim  # noqa: E402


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
    embedding = Embedding.create(client, name, 4, lr=0.1).eval()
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


def test_freezing_stops_inserts_and_updates(zeros):
    model = torch.nn.Sequential(zeros, torch.nn.Linear(2, 1)).requires_grad_(False)
    model[1].requires_grad_()
    model(torch.tensor([5])).backward()
    assert len(zeros.table) == 0


def test_any_optimizer_may_hold_the_parameters_of_a_module_with_lr(zeros):
    optimizer = torch.optim.AdamW(zeros.parameters())
    loss = zeros(torch.tensor([5])).sum()
    torch.autograd.grad(loss, list(zeros.parameters()), retain_graph=True)
    loss.backward()
    assert torch.nn.utils.clip_grad_norm_(zeros.parameters(), 1, "inf") == 0
    optimizer.step()
    assert stored(zeros, [5]).tolist() == [[-0.5, -0.5]]


def test_a_replica_of_data_parallel_updates_the_table(zeros):
    zeros._replicate_for_data_parallel()(torch.tensor([5])).sum().backward()
    assert stored(zeros, [5]).tolist() == [[-0.5, -0.5]]


def test_bags_and_collections_update_in_backward_too(cpu_client, name, zeros):
    bag = EmbeddingBag.create(cpu_client, f"{name}.bag", 2, lr=1, init=0)
    vectors = EmbeddingCollection({"a": zeros, "b": bag})(
        dict.fromkeys("ab", torch.tensor([[5, 9]]))
    )
    (vectors["a"] + vectors["b"]).sum().backward()
    assert (stored(zeros, [5]).tolist(), stored(bag, [5]).tolist()) == ([[-0.5] * 2], [[-1] * 2])


def test_float16_autocast_needs_lr_to_be_assigned_before_each_backward(zeros, torch_device):
    def loss():
        with torch.autocast(torch_device.type, torch.float16):
            ids = torch.tensor([5], device=torch_device)
            return 1024 * (zeros(ids) + zeros(ids)).sum()

    for _ in range(2):
        with pytest.raises(hashery.FailedPreconditionError, match=r"lr / scaler.get_scale\(\)"):
            loss().backward()
        zeros.lr = 1 / 1024
        loss().backward()
        later = loss()
        zeros.lr = 1 / 1024
        later.backward()
    assert stored(zeros, [5]).tolist() == [[-8, -8]]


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
    first = Embedding.create(cpu_client, name, 4, lr=0.01, max_rows=10)
    info = first.table.describe()
    assert (info.durability, info.max_rows) == ("snapshot", 10)
    assert repr(first) == f"Embedding({name!r}, 4, lr=0.01)"
    ids = torch.tensor([7])
    first(ids).sum().backward()
    assert_same(Embedding.create(cpu_client, name, 4)(ids), first(ids))
    with pytest.raises(hashery.AlreadyExistsError):
        Embedding.create(cpu_client, name, 5)


@pytest.mark.parametrize("init", [None, hashery.Normal(0, 0.01), hashery.Uniform(-1, 1)])
def test_two_tables_start_an_id_from_different_vectors(cpu_client, name, init):
    users, items = (Embedding.create(cpu_client, f"{name}.{part}", 4, init=init) for part in "ab")
    assert (stored(users, [7]) != stored(items, [7])).all()


def test_a_seed_is_kept_and_compared_only_if_it_is_given(cpu_client, name):
    seeded = Embedding.create(cpu_client, name, 4, init=hashery.Normal(0, 2, seed=7))
    assert seeded.table.describe().defaults["embedding"].seed == 7
    Embedding.create(cpu_client, name, 4, init=hashery.Normal(0, 2))
    for init in (hashery.Normal(0, 2, seed=8), hashery.Normal(0, 3), hashery.Uniform(0, 2)):
        with pytest.raises(hashery.AlreadyExistsError):
            Embedding.create(cpu_client, name, 4, init=init)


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
    with pytest.warns(UserWarning, match="the copy shares table"):
        copied = copy.deepcopy(embedding)
    for module in (loaded, copied):
        module(torch.tensor([5])).sum().backward()
    assert stored(embedding, [5]).tolist() == [[-1, -1]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lr": -1}, "lr: got -1"),
        ({"lr": float("nan")}, "lr: got nan"),
        ({"embedding_dim": 0}, "embedding_dim: got 0"),
        ({"dtype": torch.int32}, "dtype: got torch.int32"),
        ({"dtype": torch.float64}, "float64 suits only an Embedding with lr="),
        ({"padding_idx": 0.5}, "padding_idx: got 0.5"),
        ({"sparse": True}, "sparse: a table has no such option; leave it out"),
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


IDS = torch.tensor([1, 2, 3])


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ((IDS,), "got 1 axes without offsets"),
        ((IDS[None], IDS), "got 2 axes with offsets"),
        ((IDS, [0]), "offsets: got"),
        ((IDS, torch.tensor([1])), "row_splits"),
        ((IDS, torch.tensor([0, 2, 1])), "row_splits"),
        ((IDS, torch.tensor([0, 4])), "row_splits"),
        ((IDS[None], None, torch.ones(3)), r"per_sample_weights: got shape \[3\]"),
    ],
)
def test_wrong_bags_are_refused(cpu_client, name, inputs, cause):
    bag = EmbeddingBag.create(cpu_client, name, 2, mode="sum")
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        bag(*inputs)
    assert len(bag.table) == 0


def stock_step(kind, **options):
    def step(module):
        optimizer = kind(module.parameters(), **options)
        module(IDS).sum().backward()
        optimizer.step()

    return step


def in_two_groups(module):
    optim.SGD([{"params": x.parameters()} for x in (module, Embedding(module.table))])


def one_cycle(module):
    optimizer = optim.SGD(module.parameters())
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, total_steps=5)
    module(IDS).sum().backward()
    optimizer.step()


def trace_a_collection(embedding):
    model = EmbeddingCollection({"a": embedding})
    model({"a": IDS})
    torch.jit.trace(lambda ids: model({"a": ids})["a"], IDS)


REFUSALS = {
    "sgd": (stock_step(torch.optim.SGD), "use hashery.torch.optim"),
    "adagrad": (stock_step(torch.optim.Adagrad), "use hashery.torch.optim"),
    "adam": (stock_step(torch.optim.Adam), "use hashery.torch.optim"),
    "rmsprop": (stock_step(torch.optim.RMSprop, foreach=True), "use hashery.torch.optim"),
    "adamw": (stock_step(torch.optim.AdamW, foreach=True), "use hashery.torch.optim"),
    "fused": (stock_step(torch.optim.Adam, fused=True), "use hashery.torch.optim"),
    "init": (lambda x: torch.nn.init.normal_(x.weight), "use init="),
    "init_of_data": (lambda x: x.weight.data.uniform_(), "use init="),
    "penalty": (lambda x: x.weight.square(), "weight_decay="),
    "row": (lambda x: x.weight[5], "call the module"),
    "tied_to_linear": (lambda x: torch.ones(1, 2) @ x.weight.T, "call the module"),
    "new_weight": (lambda x: setattr(x, "weight", torch.nn.Parameter(torch.ones(3, 2))), "load_"),
    "new_data": (lambda x: setattr(x.weight, "data", torch.ones(3, 2)), "load_state_dict"),
    "tied_with_lr": (lambda x: setattr(Embedding(x.table, lr=1), "weight", x.weight), "one table"),
    "functional_call": (
        lambda x: torch.func.functional_call(x, {"weight": torch.ones(3, 2)}, IDS),
        "pass the vectors",
    ),
    "trace": (lambda x: torch.jit.trace(x, IDS), "trace the rest"),
    "trace_of_a_repeated_call": (trace_a_collection, "trace the rest"),
    "nested": (lambda x: x(torch.nested.nested_tensor([IDS], layout=torch.jagged)), "its values"),
    "deep_copy": (copy.deepcopy, r"keep model.state_dict\(\)"),
    "grad": (lambda x: torch.autograd.grad(x(IDS).sum(), x.weight), "vectors are on the server"),
    "data_parallel": (lambda x: x._replicate_for_data_parallel(), "use DistributedDataParallel"),
    "rate": (lambda x: setattr(x, "lr", 0.1), "param_groups"),
    "momentum": (lambda x: optim.SGD(x.parameters(), momentum=0.9), "group of their own"),
    "amsgrad": (lambda x: optim.Adam(x.parameters(), amsgrad=True), "group of their own"),
    "one_cycle": (one_cycle, "cycle_momentum=False"),
    "two_groups": (in_two_groups, "put all its modules in one"),
    "max": (lambda x: EmbeddingBag(x.table, mode="max"), "output of an Embedding"),
    "weighted_mean": (lambda x: EmbeddingBag(x.table)(IDS[None], None, IDS[None] / 2), '"sum"'),
    "unknown_input": (lambda x: EmbeddingCollection({"a": x})({"b": IDS}), "expected one of a"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_cannot_be_right_says_what_to_write_instead(cpu_client, name, case):
    attempt, advice = REFUSALS[case]
    embedding = Embedding.create(cpu_client, name, 2, init=1)
    with pytest.raises(hashery.Error, match=advice):
        attempt(embedding)
    assert (stored(embedding, IDS) == 1).all()


@pytest.mark.parametrize("kind", ["SGD", "Adagrad", "Adam"])
def test_a_stock_optimizer_may_hold_a_frozen_table(cpu_client, name, kind):
    embedding = Embedding.create(cpu_client, name, 2, init=1).requires_grad_(False)
    model = torch.nn.Sequential(embedding, torch.nn.Linear(2, 1))
    before = model(IDS).sum()
    stock_step(getattr(torch.optim, kind))(model)
    assert model(IDS).sum() < before
