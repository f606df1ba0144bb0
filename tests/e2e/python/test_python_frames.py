"""Frames of pandas and Arrow go into a table and come out of it, and none is misread."""

import subprocess
import sys

import numpy as np
import pytest
from cluster import values_by_key
from dtypes import ALL_DTYPES, random_values
from numpy.testing import assert_array_equal
from refusals import cases

import hashery

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
duckdb = pytest.importorskip("duckdb")

COLUMNS = {"pair": ("float32", 2), "count": "int32"}
IDS = [2**62 + 1, -5, 7]
PAIRS = [[0.5, 1.5], [2.5, 3.5], [4.5, 5.5]]
COUNTS = [10, 20, 30]
DATA = {"id": IDS, "pair": PAIRS, "count": COUNTS}
PAIR_TYPES = {
    "list": pa.list_(pa.float32()),
    "large list": pa.large_list(pa.float32()),
    "fixed-size list": pa.list_(pa.float32(), 2),
    "list view": pa.list_view(pa.float64()),
}


class OnlyStream:
    """A frame that offers nothing but the protocol."""

    def __init__(self, frame):
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema=None):
        return self._frame.__arrow_c_stream__(requested_schema)


class OnlyBatch:
    def __init__(self, batch):
        self._batch = batch

    def __arrow_c_array__(self, requested_schema=None):
        return self._batch.__arrow_c_array__(requested_schema)


def arrow(**changes):
    return pa.table(DATA | changes)


def pandas(**changes):
    return pd.DataFrame(DATA | changes)


def sliced(pair_type):
    """With nulls and ragged lists that are outside the slice."""
    around = {name: [None, *values, None] for name, values in DATA.items()}
    around["pair"][-1] = [1, None] if pa.types.is_fixed_size_list(pair_type) else [None]
    return pa.table(around | {"pair": pa.array(around["pair"], pair_type)}).slice(1, 3)


def structured():
    fields = [("id", "i8"), ("pair", "f4", 2), ("count", "i2")]
    return np.array(list(zip(*DATA.values(), strict=True)), fields)


FRAMES = {
    "Arrow table": arrow,
    "record batch": lambda: pa.record_batch(DATA),
    "reader": lambda: arrow().to_reader(max_chunksize=2),
    "batches": lambda: iter(arrow().to_batches(max_chunksize=1)),
    "stream capsule": lambda: OnlyStream(arrow()),
    "batch capsule": lambda: OnlyBatch(pa.record_batch(DATA)),
    "uneven chunks": lambda: arrow(
        id=pa.chunked_array([IDS[:1], [], IDS[1:]]), pair=pa.chunked_array([PAIRS[:2], PAIRS[2:]])
    ),
    "dictionary": lambda: arrow(id=pa.array([1, *IDS]).dictionary_encode()[1:]),
    "tensor": lambda: arrow(pair=pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(PAIRS))),
    **{f"sliced {name}": lambda kind=kind: sliced(kind) for name, kind in PAIR_TYPES.items()},
    "pandas": pandas,
    "pandas with arrays": lambda: arrow().to_pandas(),
    "pandas over Arrow": lambda: arrow().to_pandas(types_mapper=pd.ArrowDtype),
    "pandas nullable": lambda: pandas().astype({"id": "Int64", "count": "Float64"}),
    "pandas categories": lambda: pandas().astype({"id": "category", "count": "category"}),
    "pandas index": lambda: pandas().set_index("id"),
    "pandas levels": lambda: pandas(other=list("abc")).set_index(["count", "other", "id"]),
    "pandas with a shuffled index": lambda: pandas().set_axis([2, 0, 1]),
    "pandas in chunks": lambda: [pandas()[:1], pandas()[1:]],
    "saved index": lambda: pa.Table.from_pandas(pandas().set_index("id")),
    "saved unnamed index": lambda: pa.Table.from_pandas(pandas().set_axis([9, 4, 5])),
    "Polars": lambda: pl.DataFrame(DATA),
    "DuckDB": lambda: duckdb.from_arrow(arrow()),
    "dict": lambda: DATA,
    "structured": structured,
}

NULL_ID = 'key column "id": got a null in row 2'
NULL_PAIR = 'column "pair": got a null in row 1'
RAGGED = 'column "pair": got 1 elements in row 1 and 2 in row 0'
BAD_FRAMES = {
    "null key": (lambda: arrow(id=[1, 2, None]), NULL_ID),
    "null in a later chunk": (lambda: arrow(id=pa.chunked_array([[1], [2, None]])), NULL_ID),
    "null in a dictionary": (
        lambda: arrow(id=pa.DictionaryArray.from_arrays([0, 0, 1], [1, None])),
        NULL_ID,
    ),
    "null in pandas": (lambda: pandas(id=pd.array([1, 2, None])), NULL_ID),
    "null category": (lambda: pandas(id=pd.Categorical([1, 2, None])), NULL_ID),
    "null in Polars": (lambda: pl.DataFrame(DATA | {"id": [1, 2, None]}), NULL_ID),
    "NaN key": (lambda: pandas(id=[1, 2, None]), '"id": got nan'),
    "key that was a float": (lambda: pandas(id=np.float64(IDS)), '"id": .*lost digits'),
    "null list": (lambda: arrow(pair=[[1, 2], None, [3, 4]]), NULL_PAIR),
    "null fixed-size list": (
        lambda: arrow(pair=pa.array([[1, 2], None, [3, 4]], pa.list_(pa.float32(), 2))),
        NULL_PAIR,
    ),
    "null in a list": (lambda: arrow(pair=[[1, 2], [3, None], [5, 6]]), NULL_PAIR),
    "null list in pandas": (lambda: pandas(pair=[[1, 2], None, [3, 4]]), NULL_PAIR),
    "None in a list": (lambda: pandas(pair=[[1, 2], [3, None], [5, 6]]), '"pair": got None'),
    "ragged": (lambda: arrow(pair=[[1, 2], [3], [4, 5, 6]]), RAGGED),
    "ragged in pandas": (lambda: arrow(pair=[[1, 2], [3], [4, 5, 6]]).to_pandas(), RAGGED),
    "long lists": (lambda: arrow(pair=[[1, 2, 3]] * 3), r"float32\[3\] in each row, expected .*2"),
    "empty lists": (lambda: arrow(pair=pa.array([[]] * 3, pa.list_(pa.int8()))), r"float32\[0\]"),
    "no lists": (lambda: arrow(pair=COUNTS), r"got float32 in each row, expected float32\[2\]"),
    "lists for a number": (lambda: arrow(id=[[1, 2]] * 3), r"int64\[2\] in each row"),
    "too large": (lambda: arrow(count=IDS), '"count": got 4611686018427387905'),
    "text": (lambda: arrow(id=["1", "2", "3"]), "\"id\": got '1', expected a number"),
    "timestamps": (lambda: arrow(id=np.int64(COUNTS).view("M8[s]")), "timestamp.*cast it"),
    "timestamps in pandas": (lambda: pandas(id=np.int64(COUNTS).view("M8[s]")), "datetime64"),
    "unknown column": (
        lambda: arrow().rename_columns(["id", "pair", "counts"]),
        "unknown columns 'counts': the table has 'pair', 'count'.*columns=",
    ),
    "no key": (lambda: arrow().drop_columns("id"), "key: the frame has no column 'id'.*'pair'"),
    "no key and no rows": (lambda: arrow().drop_columns("id")[:0].to_reader(), "no column 'id'"),
    "one name twice": (lambda: arrow().append_column("id", [COUNTS]), "several columns named 'id'"),
    "columns that change": (
        lambda: [arrow(), arrow().drop_columns("count")],
        "got 'pair' from row 3 on, expected 'pair', 'count'",
    ),
    "short column": (lambda: DATA | {"count": [1]}, '"count": length: got 1, expected 3'),
    "no frame": (lambda: IDS, "keys: got 'list', expected a DataFrame"),
    "a path": (lambda: "users.parquet", "keys: got 'str', expected a DataFrame"),
}


@pytest.fixture
def table(cpu_client, name):
    return cpu_client.create_table(name, columns=COLUMNS, durability="none")


def assert_holds_data(table):
    got = table.find(IDS)
    assert (got["pair"].tolist(), got["count"].tolist(), len(table)) == (PAIRS, COUNTS, 3)


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_every_form_of_a_frame_stores_the_same_rows(table, make):
    done = table.insert(make(), key="id")
    assert_array_equal(done.rows, np.arange(3), strict=True)
    assert_array_equal(done.inserted, np.ones(3, bool), strict=True)
    assert_holds_data(table)


@cases(BAD_FRAMES)
def test_a_frame_that_could_be_misread_is_refused_whole(table, given, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=cause):
        table.insert(given(), key="id")
    assert len(table) == 0


@pytest.mark.parametrize("make", [arrow, pandas, lambda **x: pl.DataFrame(DATA | x)])
def test_single_columns_work_where_arrays_do(table, make):
    frame = make()
    table.insert(frame["id"], {"pair": frame["pair"], "count": frame["count"]})
    assert_holds_data(table)
    assert table.find(frame["id"][1:]).rows.tolist() == [1, 2]
    with pytest.raises(hashery.InvalidArgumentError, match=NULL_PAIR):
        table.insert(IDS, {"pair": make(pair=[[1.0, 2.0], None, [3.0, 4.0]])["pair"]})


@pytest.mark.parametrize("make", [arrow, pandas])
def test_a_frame_is_never_taken_for_keys_of_two_axes(table, make):
    table.insert(make(), key="id")
    frame = make(pair=IDS)
    with pytest.raises(hashery.InvalidArgumentError, match="no column 'key'; pass key="):
        table.insert(frame)
    for call in (table.find, table.erase):
        with pytest.raises(hashery.InvalidArgumentError, match=r"keys: got a frame .*'id', 'pair'"):
            call(frame)
    assert_holds_data(table)


@pytest.mark.parametrize("make", [lambda x: x, pa.Table.from_pandas], ids=["pandas", "Arrow"])
def test_an_index_without_a_name_is_called_index(table, make):
    table.insert(make(pandas().drop(columns="id").set_axis(IDS)), key="index")
    assert_holds_data(table)


def test_the_levels_of_an_index_are_one_vector_key_and_never_several_keys(cpu_client, table):
    index = pd.MultiIndex.from_tuples([(1, 2), (3, 4), (1, 2)])
    pairs = cpu_client.create_table(f"{table.name}.pairs", key=("int64", 2))
    assert pairs.insert(index, {}).rows.tolist() == pairs.find(index).rows.tolist() == [0, 1, 0]
    with pytest.raises(hashery.InvalidArgumentError, match="keys: got a frame"):
        table.erase(index)


def test_an_index_without_a_name_is_never_stored(cpu_client, name):
    table = cpu_client.create_table(name, columns={"index": "int64"}, defaults={"index": -1})
    table.insert(pd.DataFrame({"id": IDS}), key="id")
    assert table.find(IDS)["index"].tolist() == [-1] * 3


def test_columns_chooses_what_is_stored_and_the_others_keep_their_defaults(table):
    frame = arrow(note=[None, "b", "c"])
    table.insert(frame, key="id", columns="count")
    assert table.find(IDS)["pair"].tolist() == [[0, 0]] * 3
    table.insert(frame, ["pair"], key="id", on_conflict="replace")
    assert_holds_data(table)
    with pytest.raises(hashery.InvalidArgumentError, match='unknown column "note"'):
        table.insert(frame, key="id", columns=["note"])
    with pytest.raises(hashery.InvalidArgumentError, match="the frame has no column 'pair'"):
        table.insert(frame.drop_columns("pair"), key="id", columns=["pair"])


def test_a_nan_is_a_number_and_a_null_is_not(table):
    table.insert(pandas(pair=[[np.nan, 1]] * 3), key="id")
    assert_array_equal(table.find(IDS[:1])["pair"], [[np.nan, 1]])
    with pytest.raises(hashery.InvalidArgumentError, match='"count": got a null in row 0'):
        table.insert(pandas(count=pd.array([None, 1, 2], "Float64")), key="id")


@pytest.mark.parametrize("make", [pa.table, pd.DataFrame])
def test_a_vector_may_be_a_list_or_several_columns(cpu_client, name, make):
    table = cpu_client.create_table(name, key=("int64", 2), columns={"pair": ("float32", 2)})
    cells = {"i": [2**62 + 1, 3], "j": [2.0, 4.0]}
    table.insert(make(cells), {"pair": make({"a": [0.5, 2.5], "b": [1.5, 3.5]})})
    assert table.insert(make(cells), key=["j", "i"]).rows.tolist() == [2, 3]
    done = table.insert(make({"cell": [[3, 4], [2**62 + 1, 2]]}), key="cell", return_columns="pair")
    assert done["pair"].tolist() == [PAIRS[1], PAIRS[0]]
    with pytest.raises(hashery.InvalidArgumentError, match=r"key: .*table's int64\[2\] keys"):
        table.insert(make(cells), key=["i", "j", "i"])


def test_a_column_of_several_axes_takes_nested_lists_and_tensors(cpu_client, name):
    table = cpu_client.create_table(name, columns={"patch": ("int16", (2, 3))})
    patches = np.arange(18).reshape(3, 2, 3)
    nested = pa.table({"id": IDS, "patch": patches.tolist()})
    column_major = patches.transpose(0, 2, 1).copy().transpose(0, 2, 1)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(column_major)
    assert tensors.type.permutation == [1, 0]
    for frame in (nested, nested.to_pandas(), nested.set_column(1, "patch", tensors)):
        table.clear()
        assert_array_equal(table.insert(frame, key="id", return_columns="patch")["patch"], patches)
    ragged = pa.table({"id": [1, 2], "patch": [[[1, 2, 3]] * 2, [[1, 2], [3, 4, 5, 6]]]})
    with pytest.raises(hashery.InvalidArgumentError, match="got 2 elements in row 1"):
        table.insert(ragged, key="id")


@pytest.mark.parametrize("kind", [pa.binary(), pa.binary_view(), pa.binary(16), pa.uuid()], ids=str)
def test_a_binary_column_holds_keys_of_bytes(cpu_client, name, kind):
    table, keys = cpu_client.create_table(name, key=("uint8", 16)), [b"\0" * 16, b"a" * 15 + b"\0"]
    table.insert(keys)
    frame = pa.table({"id": pa.array([b"b" * 16, *keys[::-1]], kind)})[1:]
    assert table.insert(frame, key="id").rows.tolist() == [1, 0]


def test_bytes_of_uneven_lengths_are_refused(cpu_client, name):
    with pytest.raises(hashery.InvalidArgumentError, match="got 1 bytes in row 1 and 3 in row 0"):
        cpu_client.create_table(name, key=("uint8", 2)).find(pa.array([b"abc", b"d"]))


@pytest.mark.parametrize("make", [lambda: arrow()[:0], lambda: pandas()[:0], lambda: iter([])])
def test_no_rows_give_an_empty_result(table, make):
    assert table.insert(make(), key="id").rows.shape == (0,)
    with pytest.raises(hashery.InvalidArgumentError, match="on_conflict"):
        table.insert(make(), key="id", on_conflict="merge")


def test_a_pipeline_takes_a_frame_or_a_stream_as_one_call(cpu_client, table):
    with cpu_client.pipeline() as pipeline:
        first = pipeline.submit(table.insert, pandas(), key="id")
        second = pipeline.submit(table.insert, arrow().to_reader(max_chunksize=1), key="id")
    assert (first.result().inserted.all(), second.result().rows.tolist()) == (True, [0, 1, 2])
    assert_holds_data(table)


def filled(client, name, key):
    """Has every dtype, as a number, a vector and a matrix."""
    random, shapes = np.random.default_rng(0), [(), (3,), (2, 2)]
    types = [(dtype, shapes[(at + len(key[1])) % 3]) for at, dtype in enumerate(ALL_DTYPES)]
    table = client.create_table(name, key=key, columns={kind[0]: kind for kind in types})
    values = {dtype: random_values(random, dtype, (50, *shape)) for dtype, shape in types}
    table.insert(random_values(random, key[0], (50, *key[1])), values)
    return table


@pytest.mark.parametrize("key", [("uint64", ()), ("int16", (3,)), ("uint8", (5,))], ids=str)
def test_a_table_goes_through_parquet_and_back_with_every_bit(client, name, key, tmp_path):
    table, path = filled(client, name, key), tmp_path / "table.parquet"
    reader = table.to_arrow(page_rows=7)
    assert isinstance(reader, pa.RecordBatchReader)
    with parquet.ParquetWriter(path, reader.schema) as writer:
        for batch in reader:
            assert len(batch) <= 7
            writer.write_batch(batch)
    copy = client.create_table(f"{name}.copy", key=key, columns=table.columns)
    copy.insert(parquet.ParquetFile(path).iter_batches(11))
    assert values_by_key(copy) == values_by_key(table)


def test_a_table_streams_from_shards_into_shards(cluster, name):
    table = filled(cluster.client, name, ("int64", ()))
    copy = cluster.client.create_table(f"{name}.copy", columns=table.columns)
    assert copy.insert(table.to_arrow(page_rows=4)).inserted.sum() == 50
    assert values_by_key(copy) == values_by_key(table)


def test_polars_duckdb_and_pandas_read_a_table(table):
    table.insert(DATA, key="id")
    assert pl.DataFrame(table.to_arrow(key="id")).to_dict(as_series=False) == DATA
    assert duckdb.from_arrow(table.to_arrow()).sum("count").fetchall() == [(60,)]
    assert table.to_arrow().read_pandas()["pair"].map(list).tolist() == PAIRS


def test_to_arrow_names_its_columns_as_asked_and_has_a_schema_without_rows(table):
    schema = [("key", pa.int64()), ("pair", pa.list_(pa.float32(), 2)), ("count", pa.int32())]
    assert table.to_arrow().read_all() == pa.schema(schema).empty_table()
    table.insert(DATA, key="id")
    table.erase(IDS[:1])
    chosen = table.to_arrow(key="id", row="row", columns=[]).read_all()
    assert chosen.to_pydict() == {"id": IDS[1:], "row": [1, 2]}
    with pytest.raises(hashery.InvalidArgumentError, match=r"expected each once.*key="):
        table.to_arrow(key="count")


def test_neither_library_needs_the_other_and_the_client_needs_neither(cpu_server, table):
    program = f"""
import sys
import hashery
table = hashery.connect({cpu_server.address!r}).table({table.name!r})
table.find([1])
assert not {{"pandas", "pyarrow"}} & set(sys.modules)
sys.modules["pyarrow"] = None
import pandas
table.insert(pandas.DataFrame({DATA}), key="id")
table.to_arrow()
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.stderr.endswith("Arrow data needs PyArrow: pip install pyarrow\n")
    assert_holds_data(table)
