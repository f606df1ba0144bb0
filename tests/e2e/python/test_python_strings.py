"""String keys: one frozen hash, whatever holds the strings."""

import pickle
import uuid
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from refusals import cases

import hashery

pa = pytest.importorskip("pyarrow")
pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

GOLDEN = Path(__file__).parents[2] / "golden" / "string-keys.txt"
# The last is as long as a hash.
WORDS = ["cat", "", "\u00e9", "e\u0301", "7", "sixteen  letters"]
ROWS = list(range(len(WORDS)))

FORMS = {
    "tuple": tuple,
    "NumPy": np.array,
    "NumPy objects": lambda words: np.array(words, object),
    "NumPy StringDType": lambda words: np.array(words, "T"),
    "pandas": pd.Series,
    "pandas objects": lambda words: pd.Series(words, dtype=object),
    "pandas index": pd.Index,
    "pandas categories": pd.Categorical,
    "Arrow": lambda words: pa.array([None, *words])[1:],
    "Arrow large": lambda words: pa.array(words, pa.large_string()),
    "Arrow chunks": lambda words: pa.chunked_array([words[:2], words[2:]]),
    "Arrow dictionary": lambda words: pa.array(words[::-1]).dictionary_encode()[::-1],
    "Polars": pl.Series,
    "Polars categories": lambda words: pl.Series(words, dtype=pl.Categorical),
}
BAD_KEYS = {
    "one string": ("cat", "got 'cat', expected a list"),
    "numbers": ([7, 8], "got 7, expected a string"),
    "a number among strings": (["cat", 7], "got 7, expected a string"),
    "an array of numbers": (np.arange(16), "expected a string"),
    "a batch of numbers": (np.ones((2, 16), np.int64), "expected a string"),
    "None": (["cat", None], "got None, expected a string"),
    "null": (pa.array(["cat", None]), "got a null in row 1"),
    "missing in pandas": (pd.Series(["cat", None]), "got a null in row 1"),
    "masked": (np.ma.array(["cat"], mask=[True]), "got masked"),
    "ragged": ([["a"], ["b", "c"]], "equally long"),
    "text as bytes": ([b"cat"], "got b'cat', expected a string"),
    "text as NumPy bytes": (np.array([b"sixteen  letters"]), "got S16, .*np.char.decode"),
    "UUID": ([uuid.UUID(int=1)], "got UUID.*expected a string"),
    "half a character": (["\ud800"], "expected valid Unicode"),
}


@pytest.fixture
def words(cpu_client, name):
    table = cpu_client.create_table(name, key="string", columns={"count": "int64"})
    table.insert(WORDS, {"count": ROWS})
    return table


def test_the_hash_is_frozen(cpu_client, name):
    lines = [x.split(":") for x in GOLDEN.read_text().splitlines() if not x.startswith("#")]
    keys, strings = [key for key, _ in lines], [bytes.fromhex(x).decode() for _, x in lines]
    table = cpu_client.create_table(name, key="string")
    stored = table.read_rows(table.insert(strings).rows).keys
    assert len(keys) > 20
    assert [key.tobytes().hex() for key in stored] == keys
    assert_array_equal(hashery.hash_strings(strings), stored, strict=True)


@pytest.mark.parametrize("make", FORMS.values(), ids=FORMS)
def test_every_form_of_a_string_is_the_same_key(words, make):
    assert words.find(make(WORDS)).rows.tolist() == ROWS
    assert words.find(make(WORDS)[:0]).rows.tolist() == []
    assert words.insert({"word": make(WORDS)}, key="word").rows.tolist() == ROWS


@pytest.mark.parametrize("make", [list, np.array, pa.array, pd.Series])
def test_strings_may_have_any_leading_shape(words, make):
    assert words.find(make([WORDS[:3], WORDS[3:]]))["count"].tolist() == [ROWS[:3], ROWS[3:]]


@cases(BAD_KEYS)
def test_what_is_no_string_is_never_made_one(words, given, cause):
    with pytest.raises(hashery.InvalidArgumentError, match=f"keys: .*{cause}"):
        words.insert(given)
    assert len(words) == len(WORDS)


def test_the_keys_of_a_scan_can_be_sent_back(words):
    (page,), frame = words.scan(), words.to_arrow().read_all()
    assert frame.schema.field("key").type == pa.binary(16)
    as_bytes, as_void = [key.tobytes() for key in page.keys], page.keys.view("V16")[:, 0]
    for keys in (page.keys, page.keys.tolist(), as_bytes, as_void, list(as_void), list(page.keys)):
        assert words.find(keys).rows.tolist() == ROWS
    for source in (frame, frame.to_pandas(), pl.DataFrame(frame)):
        assert words.insert(source).rows.tolist() == ROWS
    words.clear()
    words.import_rows(page.rows, page.keys, page.columns)
    assert words.erase(WORDS).erased.all()


def test_every_handle_knows_that_the_keys_are_strings(cpu_deployment):
    client = cpu_deployment.client
    table = client.create_table("words", key=str)
    table.insert(WORDS)
    cpu_deployment.restart()
    copies = [client.create_table("a", key=table.key), client.create_table("b", like=table)]
    for copy in copies:
        copy.insert(table.to_arrow())
    for handle in (client.table("words"), pickle.loads(pickle.dumps(table)), *copies):
        assert str(handle.key) == "string"
        assert handle.find(WORDS).rows.tolist() == ROWS
    with pytest.raises(hashery.AlreadyExistsError):
        client.create_table("words", key=("uint8", 16), exist_ok=True)


def test_strings_are_spread_over_shards_by_their_hashes(cluster, name):
    strings, counts = [f"word {number}" for number in range(60)], np.arange(60)
    cluster.client.create_table(name, key="string", columns={"count": "int64"})
    table = cluster.client.table(name)
    table.insert(pd.DataFrame({"word": strings, "count": counts}), key="word")
    assert_array_equal(table.find(strings)["count"], counts)
    sizes = [info.size for info in table.describe().shards.values()]
    assert sizes == np.bincount(table.shard_of(strings)).tolist()
    assert min(sizes) > 0
