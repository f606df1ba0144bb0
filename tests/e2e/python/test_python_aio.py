"""hashery.aio: it has every call, leaves the loop free, and cancels on the server too."""

import asyncio
import functools
import inspect
import pickle
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from deployment import each_transport
from numpy.testing import assert_array_equal
from server_process import PATIENCE_SECONDS, freeze

import hashery
from hashery import aio
from hashery._handle import Handle
from hashery.aio._threads import MOST_IN_FLIGHT

PUBLIC = {name: getattr(hashery, name) for name in hashery.__all__}
HANDLES = [x for x in PUBLIC.values() if inspect.isclass(x) and issubclass(x, Handle)]
# These never wait for a server.
NOT_AWAITED = {"hash_strings", "pipeline", "scan", "shard_of", "with_timeout"}
# Long enough for a call to be on its way. A test passes with any value.
A_MOMENT = 0.2


def in_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), PATIENCE_SECONDS))

    return run


@contextmanager
def frozen(deployment):
    freeze(deployment.server.process)
    try:
        yield
    finally:
        deployment.server.process.send_signal(signal.SIGCONT)


async def cancel_soon(call):
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(call, A_MOMENT)


def assert_mirrors(mirror, blocking):
    assert list(inspect.signature(mirror).parameters) == list(
        inspect.signature(blocking).parameters
    )
    assert inspect.iscoroutinefunction(mirror) == (blocking.__name__ not in NOT_AWAITED), mirror


def test_it_has_every_function_that_calls_a_server():
    for name, function in PUBLIC.items():
        if inspect.isfunction(function) and name not in NOT_AWAITED:
            assert name in aio.__all__, f"add {name} to hashery/aio"
            assert_mirrors(getattr(aio, name), function)


@pytest.mark.parametrize(
    "kind", [*HANDLES, hashery.Delta, hashery.Pipeline], ids=lambda kind: kind.__name__
)
def test_it_has_every_method_and_property_with_its_type(kind):
    assert kind.__name__ in aio.__all__, f"add {kind.__name__} to hashery/aio"
    mirror = getattr(aio, kind.__name__)
    own = [base for base in mirror.__mro__ if base.__module__.startswith("hashery")]
    spelled_out = {name for base in own for name in inspect.get_annotations(base)}
    spelled_out |= {name for base in own for name in vars(base)} - getattr(
        mirror, "_untyped", set()
    )
    for name, member in inspect.getmembers(kind):
        if not name.startswith("_"):
            assert name in spelled_out, f"give {name} its line in hashery/aio/_handles.py"
            if callable(member):
                assert_mirrors(getattr(mirror, name), member)


@each_transport
@in_a_loop
async def test_calls_give_what_the_blocking_client_does(server, transport, name, tmp_path):
    async with await aio.connect(server.address, transport=transport) as client:
        table = await client.create_table(name, columns={"n": "int64"})
        assert (client.transport, table.name, list(table.columns)) == (transport, name, ["n"])
        assert repr(table).startswith(f"<hashery.aio.Table '{name}'")
        assert_array_equal((await table.insert([5, 9, 5], {"n": [1, 2, 3]})).rows, [0, 1, 0])
        (found,) = await client.find_many({table: [9, 7]}.items())
        assert_array_equal(found["n"], [2, 0])
        assert [page.keys.tolist() async for page in table.scan(page_rows=1)] == [[5], [9]]
        await table.backup(tmp_path / "backup")
        assert (await client.restore(f"{name}.back", tmp_path / "backup")).size == 2
        copy = await client.create_table(f"{name}.copy", like=table)
        await copy.rename(f"{name}.moved")
        assert (copy.name, copy.columns) == (f"{name}.moved", table.columns)
        assert (await pickle.loads(pickle.dumps(table)).describe()).size == len(table.blocking) == 2
        grid = await client.create_grid(f"{name}.grid", 1.0)
        assert (await grid.insert([[0, 0, 0], [2, 0, 0]])).new_voxels == 2
        with pytest.raises(hashery.NotFoundError):
            await client.table(f"{name}.absent")
    with pytest.raises(hashery.FailedPreconditionError, match="closed"):
        await table.find([5])


@in_a_loop
async def test_any_number_of_tasks_share_a_few_threads(cpu_server, name):
    async with await aio.connect(cpu_server.address) as client:
        table = await client.create_table(name, columns={"n": "int64"}, durability="none")
        threads = threading.active_count()
        await asyncio.gather(
            *(table.insert([1], {"n": [1]}, on_conflict="add") for _ in range(500))
        )
        assert threading.active_count() <= threads + 2 * MOST_IN_FLIGHT
        assert (await table.find([1]))["n"] == 500


@each_transport
@in_a_loop
async def test_a_cancelled_search_ends_on_the_server(cpu_server, transport, name):
    async with await aio.connect(cpu_server.address, transport=transport) as client:
        grid = await client.create_grid(name, 1.0, durability="none")
        # From the centre of a sphere, a search has to compare every voxel.
        points = np.random.default_rng(0).normal(size=(64_000, 3))
        await grid.insert(200 * points / np.linalg.norm(points, axis=1, keepdims=True))
        await cancel_soon(grid.nearest(np.zeros((2000, 3)), np.inf))
        # This waits for the grid's queue.
        await grid.find(cells=[[0, 0, 0]])
        assert (await grid.describe()).counters.requests == 2
        await client.delete(name)


@each_transport
@in_a_loop
async def test_every_kind_of_wait_can_be_cancelled(cpu_deployment, transport, tmp_path):
    cpu_deployment.restart(signal.SIGTERM, "--max-message-size", "1MiB")
    async with await aio.connect(cpu_deployment.address, transport=transport) as client:
        table = await client.create_table("ids", durability="async")
        await table.insert([1, 2, 3])
        await table.backup(tmp_path / "backup")
        many = np.arange(400_000)

        async def pipelined():
            async with client.pipeline() as pipeline:
                await pipeline.submit(table.find, [1])

        begun = table.scan(page_rows=1)
        await anext(begun)
        with frozen(cpu_deployment):
            await asyncio.gather(
                cancel_soon(aio.connect(cpu_deployment.address)),
                cancel_soon(table.find([1])),
                cancel_soon(table.find(many)),
                cancel_soon(table.erase(-many, allow_split=True)),
                cancel_soon(anext(table.scan())),
                cancel_soon(table.backup(tmp_path / "never")),
                cancel_soon(client.restore("back", tmp_path / "backup")),
                cancel_soon(pipelined()),
            )
        await begun.aclose()
        assert [path.name for path in tmp_path.iterdir()] == ["backup"]
        assert_array_equal((await table.find([3])).rows, [2])
        assert client.transport == transport
        while (await client.info()).usage.streams:
            await asyncio.sleep(0.01)


@in_a_loop
async def test_a_write_that_is_cancelled_between_retries_is_never_sent_again(cpu_deployment):
    async with await aio.connect(cpu_deployment.address, retry_time=3600) as client:
        table = await client.create_table("ids")
        cpu_deployment.stop()
        await cancel_soon(table.insert([1]))
        cpu_deployment.start()
        assert (await table.insert([1])).inserted.all()


@in_a_loop
async def test_a_call_on_shards_is_cancelled_on_each(cluster, name):
    async with await aio.connect(cluster.addresses) as client:
        table = await client.create_table(name)
        with frozen(cluster.shards[2]):
            await cancel_soon(table.find(range(100)))
        assert (await table.insert(range(100))).inserted.all()
        assert [(await x.describe(name)).shard.index for x in client.shards] == [0, 1, 2]


@in_a_loop
async def test_the_timeout_covers_the_wait_for_a_turn(cpu_deployment):
    async with await aio.connect(cpu_deployment.address) as client:
        table = await client.create_table("ids")
        with frozen(cpu_deployment):
            with pytest.raises(hashery.DeadlineExceededError, match="no reply"):
                await table.with_timeout(0.05).find([1])
            others = [asyncio.create_task(table.find([1])) for _ in range(MOST_IN_FLIGHT)]
            await asyncio.sleep(0)
            with pytest.raises(hashery.DeadlineExceededError, match="not sent"):
                await table.with_timeout(0.05).insert([1])
        await asyncio.gather(*others)
        assert (await table.describe()).size == 0


@in_a_loop
async def test_a_pipeline_keeps_its_order_and_its_errors(cpu_server, name):
    async with await aio.connect(cpu_server.address) as client:
        table = await client.create_table(name, durability="none")
        async with client.pipeline() as pipeline:
            answers = await asyncio.gather(*(pipeline.submit(table.insert, [x]) for x in range(50)))
            with pytest.raises(hashery.NotFoundError):
                await (await pipeline.submit(client.describe, "awaited"))
        assert [done.rows[0] for done in await asyncio.gather(*answers)] == list(range(50))
        pipeline = client.pipeline()
        await pipeline.submit(client.describe, "unseen")
        with pytest.raises(hashery.NotFoundError, match="unseen"):
            await pipeline.close()


@in_a_loop
async def test_a_call_has_the_stream_and_the_gradient_mode_of_its_task(server, torch_device):
    import torch

    async with await aio.connect(server.address) as client:
        points = torch.rand(100, 3, device=torch_device, requires_grad=True)
        assert (await client.voxelize(points, 0.5, means=True)).means.requires_grad
        with torch.no_grad():
            assert not (await client.voxelize(points, 0.5, means=True)).means.requires_grad
        if torch_device.type == "cuda":
            late = torch.zeros(100, 3, device=torch_device)
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                torch.cuda._sleep(10**8)
                late += 7
                assert (await client.voxelize(late, 1.0, means=True)).means.tolist() == [[7] * 3]


@in_a_loop
async def test_calls_to_many_tables_take_its_handles(cpu_server, name):
    async with await aio.connect(cpu_server.address) as client:
        table = await client.create_table(name, columns={"embedding": ("float32", 2)})
        await table.pool([5, 9], insert=True)
        await client.update_many([(table, [5, 9], [[1, 2], [3, 4]], hashery.SGD(1))])
        (pooled,) = await client.pool_many(zip([table], [[5, 9]], [[0, 2]], strict=True))
        assert pooled.values.tolist() == [[-4, -6]]


@in_a_loop
async def test_changes_come_in_pages_and_are_published(cpu_server, cpu_deployment, name):
    client, other = await aio.connect(cpu_server.address), await aio.connect(cpu_deployment.address)
    async with client, other:
        table = await client.create_table(name, track_changes=True)
        await table.insert([5, 9])
        delta = await table.changes(page_rows=1)
        assert [page.keys.tolist() async for page in delta] == [[5], [9]]
        assert await aio.publish(table, to=[other]) == delta.version
        assert (await other.describe(name)).size == 2


@in_a_loop
async def test_maps_take_each_other_and_give_pages(cpu_server, name):
    async with await aio.connect(cpu_server.address) as client:
        grid, other = [await client.create_grid(name + end, 1.0) for end in "ab"]
        await other.insert([[0.5, 0.5, 0.5]])
        assert (await grid.merge(other)).new_voxels == 1
        space = await client.create_occupancy(name, voxel_size=1.0)
        await space.insert([[2.5, 0.5, 0.5]])
        assert sum([page.occupied.sum() async for page in space.scan()]) == 1
