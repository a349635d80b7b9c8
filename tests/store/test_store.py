import errno
import io
import json
import os
import random

import pyarrow as pa
import pytest

from unsettled import InputError
from unsettled.store import database
from unsettled.store.manifest import Manifest
from unsettled.store.schema import FORMAT_VERSION, Catalog, Table
from unsettled.store.sheets import write_csv
from unsettled.store.store import Store

NUMBERS = Table("numbers", pa.schema({"n": pa.int64()}))
EVENTS = Table("events", pa.schema({"what": pa.string()}), log=True)
CATALOG = Catalog((NUMBERS, EVENTS))


@pytest.fixture
def store(tmp_path):
    return Store.open(str(tmp_path / "it's a [store]*"), "one")


def write(store, key, *numbers):
    return store.write(NUMBERS, key, NUMBERS.from_columns(n=list(numbers)))


def seen(store, query="FROM numbers ORDER BY n"):
    with database.connect(store, CATALOG) as views:
        return [value for (value,) in views.execute(query).fetchall()]


def test_a_shard_shows_only_once_published_and_only_in_its_experiment(store):
    shard = write(store, "a", 1, 2)
    assert seen(store) == seen(store, "FROM events") == []
    store.publish(Manifest("first", (shard, shard)))
    assert seen(store) == [1, 2]
    assert seen(Store.open(store.files.root, "other")) == []
    assert seen(Store.open(store.files.root, "other", {"first": "one"})) == [1, 2]


def test_what_was_derived_from_an_earlier_stage_is_left_out(store):
    store.publish(first := Manifest("first", (write(store, "a", 1),)))
    store.publish(Manifest("second", (write(store, "b", 10),), requires={"first": first.identity}))
    assert seen(store) == [1, 10]
    store.publish(Manifest("first", (write(store, "c", 2),)))
    assert seen(store) == [2]


def test_a_flipped_bit_in_a_page_is_never_read_as_data(store):
    rng = random.Random(0)
    numbers = sorted(rng.getrandbits(60) for _ in range(1000))
    store.publish(Manifest("first", (write(store, "a", *numbers),)))
    whole = store.files.get(name := store.shard_name("numbers", "a"))
    for _ in range(20):
        spoilt = bytearray(whole)
        spoilt[rng.randrange(100, 7000)] ^= 1 << rng.randrange(8)
        store.files.put(name, bytes(spoilt))
        assert not store.has(NUMBERS, "a")
        for read in (lambda: seen(store), lambda: store.read(NUMBERS, ["a"])):
            with pytest.raises(InputError, match=r"a\.parquet is damaged"):
                read()


def test_a_full_disk_leaves_the_earlier_file_and_no_scrap(store, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write(store, "a", 1)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        write(store, "a", 2)
    assert store.read(NUMBERS, ["a"])["n"].to_pylist() == [1]
    assert store.files.names("shards/numbers", "") == ["shards/numbers/a.parquet"]


def test_a_newer_format_is_refused(store):
    store.files.put("format.json", json.dumps({"version": FORMAT_VERSION + 1}).encode())
    with pytest.raises(InputError, match="Upgrade unsettled"):
        Store.open(store.files.root, "one")


def test_a_damaged_manifest_is_named(store):
    store.publish(Manifest("first", ()))
    store.files.put("experiments/one/manifests/first.json", b'{"stage": "\xff')
    with pytest.raises(InputError, match=r"first\.json is damaged"):
        seen(store)


def test_a_key_in_the_root_is_refused_and_not_repeated():
    with pytest.raises(InputError) as refusal:
        Store.open("s3://me:hunter2@bucket/folder", "one")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "cell"),
    [("=1+1", "'=1+1"), (" @x", "' @x"), ("-2+3", "'-2+3"), ("-2.5", "-2.5"), ("a=b", "a=b")],
)
def test_text_stays_text_in_a_spreadsheet(text, cell):
    write_csv(pa.table({"text": [text]}), sheet := io.StringIO())
    assert sheet.getvalue() == f"text\n{cell}\n"
