"""An optimizer's state stays out of sight until it is named, and lasts as the vectors do."""

import pickle
import signal

import numpy as np
import pytest
from models.embedding_model import RULES, EmbeddingModel, random_bags

import hashery

COLUMNS = {"embedding": hashery.TensorType("float32", (2,))}
STATE = {f"embedding.{name}": COLUMNS["embedding"] for name in ("exp_avg", "exp_avg_sq")}


@pytest.fixture(params=["one_server", "shards"])
def client(request, client, cluster):
    return client if request.param == "one_server" else cluster.client


@pytest.fixture
def table(client, name):
    table = client.create_table(name, columns=COLUMNS, defaults={"embedding": 1})
    table.insert([1, 2])
    table.update([1], [[10, 20]], hashery.Adam(0.5))
    return table


def test_state_is_left_out_unless_it_is_named(client, name, table):
    for handle in (table, client.table(name), pickle.loads(pickle.dumps(client.table(name)))):
        assert handle.columns == COLUMNS
        reads = [handle.find([1]), handle.read_rows(handle.find([1]).rows), *handle.scan()]
        assert [list(read.columns) for read in reads] == [["embedding"]] * len(reads)
        assert handle.find([1], columns=STATE)["embedding.exp_avg"].tolist() == [[1, 2]]
        assert handle.columns == COLUMNS
    info = table.describe()
    assert (info.columns, info.defaults) == (COLUMNS, {"embedding": 1})
    assert (info.state_columns, info.steps, info.problem) == (STATE, {"embedding": 1}, None)


def test_state_is_written_by_name_and_can_be_dropped(table):
    table.insert([2], {"embedding.exp_avg": [[3, 4]]}, on_conflict="replace")
    assert table.find([2], columns="embedding.exp_avg")["embedding.exp_avg"].tolist() == [[3, 4]]
    table.drop_column("embedding.exp_avg")
    assert list(table.describe().state_columns) == ["embedding.exp_avg_sq"]
    table.drop_column("embedding")
    assert table.describe().state_columns == {}


def test_exist_ok_and_like_take_no_notice_of_state(client, name, table):
    for options in ({"columns": COLUMNS, "defaults": {"embedding": 1}}, {"like": table}):
        assert len(client.create_table(name, exist_ok=True, **options)) == 2
    info = client.create_table(f"{name}.copy", like=table).describe()
    assert (info.columns, info.state_columns, info.steps) == (COLUMNS, {}, {})


def test_frames_carry_state_only_if_it_is_named(table):
    pytest.importorskip("pyarrow")
    assert table.to_arrow().schema.names == ["key", "embedding"]
    frame = table.to_arrow(columns=[*COLUMNS, *STATE]).read_all()
    table.clear()
    assert table.describe().steps == {}
    table.insert(frame)
    assert table.find([1], columns=STATE)["embedding.exp_avg"].tolist() == [[1, 2]]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=lambda stop: stop.name)
def test_training_goes_on_after_a_restart_as_if_unbroken(deployment, random, stop):
    kept = {"sync": "adam", "async": "row_wise", "snapshot": "adagrad"}
    models = {each: EmbeddingModel(random.normal(size=(30, 6)), "bfloat16") for each in kept}
    tables = {x: y.create(deployment.client, x, durability=x) for x, y in models.items()}

    def train():
        for durability, model in models.items():
            table, bags = tables[durability], random_bags(random, "mean")
            rule = RULES[kept[durability]]
            table.pool(bags.keys, insert=True, **bags.options)
            gradients = model.pool(bags, insert=True)
            table.update(bags.keys, gradients, rule, **bags.options)
            model.update(bags, gradients, rule)

    train()
    train()
    tables["snapshot"].snapshot()
    deployment.restart(stop)
    train()
    for durability, model in models.items():
        model.assert_matches(tables[durability])


@pytest.mark.parametrize("durability", ["snapshot", "none"])
def test_a_lost_update_is_reported_once_and_the_call_changes_nothing(cpu_deployment, durability):
    client, rule = cpu_deployment.client, hashery.SGD(1)
    safe = client.create_table("safe", columns=COLUMNS)
    frail = client.create_table("frail", columns=COLUMNS, durability=durability)
    updates = [(table, [1], [[1, 1]], rule) for table in (safe, frail)]
    client.pool_many([(table, [1], {"insert": True}) for table in (safe, frail)])
    client.update_many(updates)
    cpu_deployment.restart(signal.SIGKILL)
    with pytest.raises(hashery.DataLossError, match='"frail"'):
        client.update_many(updates)
    assert [done.updated for done in client.update_many(updates)] == [1, 0]
    assert np.array_equal(safe.pool([1]).values, [[-2, -2]])
