"""Files that executors write to S3 and read from it, a share of the keys at a time."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from migrate.errors import InputError
from migrate.state import fingerprints, shared_storage, sliced_files
from migrate.state.directory import open_directory
from migrate.state.journal import open_journal
from migrate.state.s3_prefix import S3Prefix
from migrate.state.shared_storage import SharedStorage
from migrate.state.units import OutputFile, Task

FOLDER, TASK = Path("state/ks/copy/ks.t/fingerprints"), Task("copy", "ks.t")


@pytest.fixture
def storage(bucket, tmp_path):
    return SharedStorage(S3Prefix(f"{bucket}/move").access, tmp_path)


def rows(numbers):
    entries = [{"static": False, "key": b"%d" % k, "hash": k, "expiries": [k] * (k % 3) or None} for k in numbers]
    return pa.Table.from_pylist(entries, fingerprints.SCHEMA)


def in_order(tables):
    return pa.concat_tables([fingerprints.SCHEMA.empty_table(), *tables]).sort_by("hash").to_pylist()


@pytest.mark.parametrize("readers", [1, 7])
def test_readers_get_each_row_once_and_download_little_more(storage, s3, bucket, monkeypatch, tmp_path, readers):
    monkeypatch.setattr(shared_storage, "_TAIL_BYTES", 100)  # less than the footer
    monkeypatch.setattr(sliced_files, "_FEWEST_GROUP_ROWS", 500)
    parts = [[rows(range(10_000)), rows(range(10_000, 15_000))], [rows(range(15_000, 29_999))], [rows([29_999])], []]
    names = [storage.write(FOLDER, fingerprints.SCHEMA, tables).name for tables in parts]
    merged = storage.merge(names[:2])
    assert merged.rows == 29_999
    footer = pq.read_metadata(pa.BufferReader(s3.get_object(Bucket=bucket, Key=f"move/{merged.name}")["Body"].read()))
    stored = sum(footer.row_group(number).total_byte_size for number in range(footer.num_row_groups))
    fetched, byte_ranges = [], sliced_files.byte_ranges
    monkeypatch.setattr(
        sliced_files, "byte_ranges", lambda *given: fetched.extend(found := byte_ranges(*given)) or found
    )

    def share(names, number):
        return list(storage.read(names, fingerprints.SCHEMA, sliced_files.share(number, readers)))

    shares = [share([merged.name, *names[2:]], number) for number in range(readers)]
    assert sum(map(len, fetched)) < 1.2 * stored and len(fetched) <= 2 * readers
    assert in_order(table for each in shares for table in each) == rows(range(30_000)).to_pylist()
    assert all(sum(map(len, each)) < 1.1 * 30_000 / readers for each in shares)
    assert in_order(share(names, readers - 1)) == in_order(shares[-1])
    assert not list(tmp_path.iterdir())


def test_the_slice_of_a_key_never_changes(tmp_path):
    """Otherwise a row in a stored file and the same row in a new one would go to different tasks."""
    sliced_files.write(tmp_path / "file", fingerprints.SCHEMA, [rows(range(12))])
    assert pq.read_table(tmp_path / "file")["hash"].to_pylist() == [1, 0, 4, 6, 11, 5, 7, 2, 3, 8, 9, 10]


@pytest.mark.parametrize("content", [None, b"short", b"no Parquet file at all"])
def test_a_missing_or_damaged_file_is_named(storage, s3, bucket, content):
    if content:
        s3.put_object(Bucket=bucket, Key="move/a.shared.parquet", Body=content)
    with pytest.raises(InputError, match=f"s3://{bucket}/move/a.shared.parquet is missing or damaged"):
        list(storage.read([Path("a.shared.parquet")], fingerprints.SCHEMA, range(256)))


def test_the_driver_fetches_a_shared_file_only_to_read_it_and_removes_unlisted_ones(storage, s3, bucket):
    def in_s3():
        found = s3.list_objects_v2(Bucket=bucket, Prefix=f"move/{FOLDER}").get("Contents", [])
        return {each["Key"].removeprefix("move/"): each["Size"] for each in found}

    storage.write(FOLDER, fingerprints.SCHEMA, [rows([1])])
    before = in_s3()
    with open_directory(f"s3://{bucket}/move") as first, open_journal(first, "other"):
        pass
    assert in_s3() == before
    with open_directory(f"s3://{bucket}/move") as first, open_journal(first, "ks") as journal:
        listed = storage.write(FOLDER, fingerprints.SCHEMA, [rows([3])]).name
        journal.checkpoint({}, [OutputFile(TASK, "fingerprints", journal.add_shared_file(listed), 1)])
    assert list(in_s3()) == [str(listed)]
    with open_directory(f"s3://{bucket}/move") as second, open_journal(second, "ks") as journal:
        assert [path.stat().st_size for path in journal.paths(TASK, "fingerprints", fetch=False)] == [0]
        assert pq.read_table(*journal.paths(TASK, "fingerprints"))["hash"].to_pylist() == [3]
        journal.clear(TASK)
    assert not in_s3()
