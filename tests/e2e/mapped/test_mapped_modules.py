"""Views with PyTorch's tensors, modules, streams and graphs."""

import copy
import gc

import numpy as np
import pytest
from deployment import Deployment
from waiting import wait_until

import hashery

torch = pytest.importorskip("torch")

from hashery.torch import Embedding, EmbeddingBag, EmbeddingCollection  # noqa: E402


def frozen_vectors(client, name, seed=0):
    table = Embedding.create(client, name, 12, durability="none").table
    table.insert(np.arange(50), {"embedding": np.random.default_rng(seed).normal(size=(50, 12))})
    table.freeze()
    return table


def some_ids(device, *shape):
    return torch.randint(60, shape, generator=torch.Generator().manual_seed(0)).to(device)


def assert_same(ours, theirs):
    assert (ours.dtype, ours.device, ours.shape) == (theirs.dtype, theirs.device, theirs.shape)
    assert torch.equal(ours, theirs)


@pytest.fixture
def gpu_client(bin_dir, cuda_server):
    """Of a server whose memory is all the test's."""
    with Deployment(bin_dir, cuda_server.device) as deployment:
        yield deployment.client


def test_tensors_on_any_device_give_the_servers_results_there(client, name, torch_device):
    table = frozen_vectors(client, name)
    ids = some_ids(torch_device, 40)
    with table.map() as view:
        for keys in (ids, ids.int(), ids[::3], ids.reshape(5, 8).T, ids[:0]):
            ours, theirs = view.find(keys), table.find(keys)
            for field in ("rows", "found"):
                assert_same(getattr(ours, field), getattr(theirs, field))
            assert_same(ours["embedding"], theirs["embedding"])
        options = {"weights": np.arange(40), "dtype": "bfloat16"}
        for splits in ([0, 9, 40], torch.tensor([0, 9, 40]).int()):
            expected = table.pool(ids, splits, **options).values
            assert_same(view.pool(ids, splits, **options).values, expected)


def test_modules_on_a_view_give_what_those_on_its_table_do(client, name, torch_device):
    table = frozen_vectors(client, name)
    view, ids = table.map(), some_ids(torch_device, 40)
    starts = torch.tensor([0, 0, 7, 30], device=torch_device)
    splits, weights = torch.tensor([0, 7, 40], device=torch_device), torch.rand_like(ids.float())
    padding = {"padding_idx": int(ids[1])}
    for kind, options, inputs in [
        (Embedding, {}, [ids]),
        (Embedding, {}, [ids[0]]),
        (Embedding, padding, [ids.reshape(2, 4, 5).int()]),
        (EmbeddingBag, padding, [ids, starts]),
        (EmbeddingBag, {}, [ids.reshape(8, 5)]),
        (EmbeddingBag, {}, [ids[:0].reshape(3, 0)]),
        (EmbeddingBag, {"mode": "sum"}, [ids.reshape(8, 5), None, weights.reshape(8, 5)]),
        (EmbeddingBag, {"mode": "sum", "include_last_offset": True}, [ids, splits.int(), weights]),
    ]:
        for dtype in (torch.float32, torch.bfloat16, torch.float64):
            ours = kind(view, **options).to(dtype)(*inputs)
            with torch.no_grad():
                assert_same(ours, kind(table, **options).to(dtype)(*inputs))
            assert not ours.requires_grad
    view.close()


def test_a_module_on_a_view_has_no_state_and_follows_a_refresh(cpu_client, name):
    view, ids = frozen_vectors(cpu_client, name).map(), some_ids("cpu", 9)
    module = EmbeddingBag(table=view)
    assert (module.state_dict(), list(module.parameters()), module.embedding_dim) == ({}, [], 12)
    before = module(ids[None])
    assert_same(copy.deepcopy(module)(ids[None]), before)
    frozen_vectors(cpu_client, f"{name}.next", seed=1).rename(name, replace=True)
    view.refresh()
    assert not torch.equal(module(ids[None]), before)
    with pytest.raises(hashery.InvalidArgumentError, match="for inference"):
        Embedding(view, lr=0.1)
    with pytest.raises(hashery.FailedPreconditionError, match="no gradient"):
        EmbeddingBag(view, mode="sum")(ids[None], None, torch.ones(1, 9, requires_grad=True))


def test_bad_offsets_give_nan_only_where_the_host_cannot_see_them(client, name, torch_device):
    with frozen_vectors(client, name).map() as view:
        inputs = some_ids(torch_device, 9), torch.tensor([0, 5, 3], device=torch_device)
        if view.device == str(torch_device) != "cpu":
            assert EmbeddingBag(view)(*inputs).isnan().all(1).tolist() == [False, True, False]
        else:
            with pytest.raises(hashery.InvalidArgumentError, match=r"offsets: .* never fall"):
                EmbeddingBag(view)(*inputs)


def test_a_reader_that_flushes_tiny_floats_gets_the_servers_bits(cpu_client, name):
    table = cpu_client.create_table(name, columns={"embedding": ("float32", 4)})
    table.insert([1], {"embedding": np.ones((1, 4), np.int32).view(np.float32)})
    table.freeze()
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush them")
    try:
        assert (table.map().pool([1, 1], [0, 2]).values.view(np.int32) == 2).all()
    finally:
        torch.set_flush_denormal(False)


def test_a_collection_takes_modules_on_views_too(cpu_client, name):
    table, ids = frozen_vectors(cpu_client, name), some_ids("cpu", 2, 4)
    modules = {"mapped": EmbeddingBag(table.map()), "served": EmbeddingBag(table)}
    collection = EmbeddingCollection(modules)
    with torch.no_grad():
        for names in (["mapped"], modules, modules):
            for values in collection(dict.fromkeys(names, ids)).values():
                assert_same(values, modules["served"](ids))


def test_a_graph_captures_lookups_and_keeps_its_table(gpu_client, name):
    table = frozen_vectors(gpu_client, name)
    view, ids = table.map(), torch.zeros(40, dtype=torch.int64, device="cuda:0")
    bags, starts = EmbeddingBag(view), torch.tensor([0, 7], device="cuda:0")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [view.find(ids)["embedding"], Embedding(view)(ids), bags(ids, starts)]
    later = some_ids("cpu", 40)
    expected = [table.find(later)["embedding"]] * 2
    expected.append(table.pool(later, [0, 7, 40], mode="mean").values)
    view.close()
    gpu_client.delete(name)
    ids.copy_(later)
    graph.replay()
    for ours, theirs in zip(results, expected, strict=True):
        assert_same(ours.cpu(), theirs)
    assert gpu_client.info().memory_bytes >= 2**22
    del graph
    gc.collect()
    wait_until(lambda: gpu_client.info().memory_bytes == 0, "the graph to let go")


def test_lookups_follow_their_stream_and_closing_waits_for_them(gpu_client, name):
    table = frozen_vectors(gpu_client, name)
    later = some_ids("cuda:0", 40)
    expected, ids = table.pool(later).values.cpu(), torch.zeros_like(later)
    view, stream = table.map(), torch.cuda.Stream()
    gpu_client.delete(name)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        view.pool(ids)
        torch.cuda._sleep(10**9)
        ids.copy_(later)
        values = view.pool(ids).values
        assert not stream.query()
    view.close()
    assert stream.query()
    assert_same(values.cpu(), expected)
