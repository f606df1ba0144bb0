"""Lookups and updates of a library's tensors, and results that live in staging buffers."""

import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from deployment import also_in_process
from dtypes import bits
from models.embedding_model import RULES, EmbeddingModel, random_bags
from numpy.testing import assert_array_equal
from tensor_libraries import LIBRARIES
from waiting import wait_until

import hashery
from hashery._embeddings import calls, lending, prepared
from hashery._transport import loans

torch = pytest.importorskip("torch")

KINDS = ["sum", "mean padding", "weights padding", "flat", "flat weights"]
# The result of this many keys is large enough to be lent.
COUNT, WIDTH = 1024, 256


@pytest.fixture
def device(server):
    """The server's own, which is where its buffers can be."""
    return LIBRARIES["torch_cpu" if server.device == "cpu" else "torch_gpu"]().device


@pytest.fixture
def short_way(monkeypatch):
    """Fails a call that takes the usual way."""
    monkeypatch.setattr(calls, "request_for", None)


def on(device, options):
    is_array = {name: isinstance(value, np.ndarray) for name, value in options.items()}
    return {x: torch.tensor(y, device=device) if is_array[x] else y for x, y in options.items()}


def numbered(client, name, **options):
    """Each number of a key's vector is the key."""
    vectors = np.repeat(np.arange(2 * COUNT)[:, None], WIDTH, 1).astype(np.float32)
    return EmbeddingModel(vectors).create(client, name, **options)


def lookup(table, device, first=0):
    return table.pool(torch.arange(first, first + COUNT, device=device)).values


def assert_numbered(values, first=0):
    expected = torch.arange(first, first + COUNT)[:, None].expand(COUNT, WIDTH)
    assert torch.equal(values.cpu(), expected.float())


def lent(client):
    """The addresses of the buffers that are on loan."""
    held = client._servers.transports.same_host.sockets.loans
    held.drop_idle()
    return {loan.buffer.address for loan in held.out}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("transport", ["grpc", "same_host", "in_process"])
def test_each_library_gets_its_own_tensors_back(client, name, random, library):
    library, bags = LIBRARIES[library](), random_bags(random, "sum")
    model = EmbeddingModel(random.normal(size=(40, 8)))
    table = model.create(client, name)
    keys, splits = (library.make(x, "int32") for x in (bags.keys, bags.options["row_splits"]))
    pooled = table.pool(keys, splits, dtype="bfloat16").values
    expected = model.pool(bags, dtype="bfloat16")
    assert_array_equal(library.read(pooled)[0], expected)
    table.update(keys, pooled, RULES["adam"], row_splits=splits)
    model.update(bags, expected, RULES["adam"])
    model.assert_matches(table)


@pytest.mark.usefixtures("short_way")
@also_in_process
def test_steps_of_changing_sizes_and_rates_have_the_models_bits(
    client, name, random, torch_device, monkeypatch
):
    monkeypatch.setattr(prepared, "_MOST_USES", 3)
    widths, dtypes = [8, 8, 5, 300, 8], ["float32", "bfloat16", "float16", "float32", "float32"]
    models = [
        EmbeddingModel(random.normal(size=(30, width)), dtype, 0.5)
        for width, dtype in zip(widths, dtypes, strict=True)
    ]
    tables = [model.create(client, f"{name}.{at}") for at, model in enumerate(models)]
    for step, size in enumerate([9, 9, 0, 120, 9]):
        every = [random_bags(random, kind, bags=size) for kind in KINDS]
        keys = [torch.tensor(bags.keys, device=torch_device) for bags in every]
        options = [on(torch_device, bags.options) for bags in every]
        options[2]["weights"].requires_grad_()
        lookups = zip(tables, keys, [each | {"insert": True} for each in options], strict=True)
        with torch.inference_mode(step == 0):
            pooled = [got.values for got in client.pool_many(lookups)]
        # Strided, as the gradients of a concatenation are.
        gradients = [torch.cat([values, values], 1)[:, : values.shape[1]] for values in pooled]
        rules = [hashery.SGD(0.1 / (step + 1)), *RULES.values()]
        options[0]["gradient_scale"] = scale = 1 + step // 2
        done = client.update_many(zip(tables, keys, gradients, rules, options, strict=True))
        for at, (model, bags) in enumerate(zip(models, every, strict=True)):
            expected = model.pool(bags, insert=True).astype(np.float32)
            assert (pooled[at].dtype, pooled[at].device) == (
                getattr(torch, dtypes[at]),
                torch_device,
            )
            assert_array_equal(bits(pooled[at].float().cpu().numpy()), bits(expected))
            assert done[at].updated == model.update(bags, expected, rules[at], 1 if at else scale)
            model.assert_matches(tables[at])


def test_a_repeated_kind_of_call_still_checks_its_arguments(client, name, device):
    table, keys = numbered(client, name), torch.arange(4, device=device)
    gradients = torch.zeros(4, WIDTH, device=device)
    for bad, cause in [
        ((keys, gradients[:3], RULES["sgd"]), "gradients"),
        ((keys, gradients[:, 1:], RULES["sgd"]), "gradients"),
        ((keys, gradients[0], RULES["sgd"]), "gradients"),
        ((keys, gradients.to_sparse(), RULES["sgd"]), "sparse"),
        ((keys, gradients / 0, RULES["sgd"]), "finite"),
        ((keys, gradients, None), "rule"),
    ]:
        assert table.update(keys, gradients, hashery.SGD(1)).updated == 4
        with pytest.raises(hashery.InvalidArgumentError, match=cause):
            table.update(*bad)
    assert table.pool(keys).values[:, 0].tolist() == [0, 1, 2, 3]
    assert table.pool(keys.view(2, 2)).values[..., 0].tolist() == [[0, 1], [2, 3]]


@pytest.mark.usefixtures("short_way")
@also_in_process
def test_a_handle_whose_table_was_replaced_gets_the_new_width(client, name, device):
    table = numbered(client, name)
    lookup(table, device)
    for width in (3, 4 * WIDTH):
        EmbeddingModel(np.ones((1, width))).create(client, "new").rename(name, replace=True)
        assert lookup(table, device).sum(1).tolist() == [width] + [0] * (COUNT - 1)


@pytest.mark.usefixtures("short_way")
def test_a_lent_buffer_is_reused_only_after_its_last_view_has_gone(client, name, device):
    table = numbered(client, name)
    values = lookup(table, device)
    address, row = values.data_ptr(), values[5]
    assert lent(client) == {address}
    del values
    others = [lookup(table, device, 1).data_ptr() for _ in range(3)]
    assert address not in others
    assert len(set(others)) == 1
    assert row.tolist() == [5] * WIDTH
    del row
    assert lent(client) == set()


@pytest.mark.usefixtures("short_way")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@also_in_process
def test_results_of_one_call_can_each_be_changed_in_place(client, name, device, dtype):
    table, keys = numbered(client, name), torch.arange(COUNT, device=device)
    lookups = [(table, keys, {"dtype": dtype}), (table, keys + 1)]
    first, second = (got.values for got in client.pool_many(lookups))
    assert first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
    factor = torch.ones((), device=device, requires_grad=True)
    product = (second * factor)[0].sum()
    first.zero_()
    product.backward()
    assert factor.grad == WIDTH
    assert_numbered(second, 1)


@pytest.mark.usefixtures("short_way")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_lent_results_may_have_16_bits(client, name, device, dtype):
    keys = torch.arange(2 * COUNT, device=device)
    values = numbered(client, name).pool(keys, dtype=dtype).values
    assert lent(client) == {values.data_ptr()}
    assert torch.equal(values, keys.to(dtype)[:, None].expand(-1, WIDTH))


@pytest.mark.usefixtures("short_way")
def test_results_past_the_limit_on_loans_are_copies(client, name, device, monkeypatch):
    monkeypatch.setattr(loans, "_MOST_BYTES", 3 * 2**21)
    table = numbered(client, name)
    held = [lookup(table, device, first) for first in range(6)]
    assert lent(client) == {values.data_ptr() for values in held[:3]}
    for first, values in enumerate(held):
        assert_numbered(values, first)


@pytest.mark.usefixtures("short_way")
def test_tensors_in_lent_buffers_are_sent_in_place(client, name, device, monkeypatch):
    table = numbered(client, name)
    keys = lending.shared_empty(table, (COUNT + 1,), torch.int64, device)[1:]
    keys.copy_(torch.arange(COUNT))
    with monkeypatch.context() as patch:
        patch.setattr(torch, "cat", None)
        values = table.pool(keys).values
        table.update(keys, values, hashery.SGD(0.5))
    # A strided view must be gathered all the same.
    table.update(keys[::2], values[::2], hashery.SGD(0.5))
    assert lookup(table, device)[:4, 0].tolist() == [0, 0.5, 0, 1.5]


@pytest.mark.usefixtures("short_way")
def test_lent_results_outlive_the_server_and_the_client(deployment, device):
    table = numbered(deployment.client, "table", durability="sync")
    values = lookup(table, device)
    deployment.restart(signal.SIGKILL)
    table.update(torch.arange(COUNT, device=device), values, hashery.SGD(1))
    after = lookup(table, device)
    deployment.client.close()
    gc.collect()
    with deployment.connect(transport="grpc") as other:
        wait_until(lambda: other.info().usage.sockets == 0, "the client's sockets to close")
    assert_numbered(values)
    assert not after.any()


@pytest.mark.usefixtures("short_way")
def test_buffers_of_a_call_without_a_reply_are_never_lent_again(deployment, device):
    client, process = deployment.client, deployment.server.process
    table = numbered(client, "table")
    keys = lending.shared_empty(table, (COUNT,), torch.int64, device).zero_()
    table.pool(keys)
    sockets = client._servers.transports.same_host.sockets
    # With a second socket open, the server keeps the client's buffers when the first one closes.
    spare, first = sockets.take(None), sockets.take(None)
    sockets.give_back(first)
    process.send_signal(signal.SIGSTOP)
    try:
        # Until every thread has stopped, one of them could still answer.
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)
        with pytest.raises(hashery.DeadlineExceededError):
            table.with_timeout(0.2).pool(keys)
    finally:
        process.send_signal(signal.SIGCONT)
    assert not sockets.loans.drop_idle()
    assert lent(client) == set()
    sockets.give_back(spare)
    assert_numbered(table.pool(keys.copy_(torch.arange(COUNT))).values)


@pytest.mark.usefixtures("short_way")
def test_threads_get_their_own_results(client, name, device):
    table = numbered(client, name)

    def look(first):
        for _ in range(5):
            assert_numbered(lookup(table, device, first), first)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(look, range(4)))


@pytest.mark.usefixtures("short_way")
def test_a_server_that_grants_no_buffers_still_answers(deployment, device):
    deployment.restart(signal.SIGTERM, "--max-buffer-bytes", "4KiB")
    table = numbered(deployment.client, "table")
    for first in range(2):
        assert_numbered(lookup(table, device, first), first)


def test_results_in_host_memory_are_lent_by_a_server_on_any_device(client, name):
    values = lookup(numbered(client, name), "cpu")
    assert lent(client) == {values.data_ptr()}
    assert_numbered(values)


def test_another_stream_may_still_be_reading_a_result_that_has_died(cuda_server, name):
    device = LIBRARIES["torch_gpu"]().device
    with hashery.connect(cuda_server.address) as client:
        table, side = numbered(client, name), torch.cuda.Stream()
        values = lookup(table, device)
        address = values.data_ptr()
        with torch.cuda.stream(side):
            values.clone()
            torch.cuda._sleep(10**8)
            late = values.clone()
        del values
        assert lookup(table, device, 1).data_ptr() == address
        side.synchronize()
        assert_numbered(late)
