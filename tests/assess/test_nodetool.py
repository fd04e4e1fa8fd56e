import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from migrate.assess.nodetool import NodeTableStats, read_nodetool
from migrate.errors import InputError
from tests.support.assessing import tablestats

CLEAN = tablestats(space=1536, ratio=0.5, keys=7, reads=2, writes=3)
READING = NodeTableStats(1536, 0.5, 0, 7, 2, 3, 400, 535)
USERS = {
    "space_used_live": "1536",
    "sstable_compression_ratio": 0.5,
    "number_of_partitions_estimate": 7,
    "local_read_count": 2,
    "local_write_count": 3,
    "compacted_partition_mean_bytes": 400,
    "compacted_partition_maximum_bytes": 535,
}
FORMATTED = {"total_number_of_tables": 1, "shop": {"read_count": 2, "tables": {"users": USERS}}}
AS_YAML = "total_number_of_tables: 1\nshop:\n  read_count: 2\n  tables:\n    users:\n" + "".join(
    f"      {key}: {value!r}\n" for key, value in USERS.items()
)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "stats.txt").write_bytes(text.encode())
        return read_nodetool([tmp_path / "stats.txt"])

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "$ nodetool tablestats\nNote: taken at night\n\n" + CLEAN.replace("\t", "\N{NO-BREAK SPACE} "),
        CLEAN.replace("1536", "1.5 KiB").replace("535", "535 bytes"),
        CLEAN.replace("1536", "1,5 KB").replace("0.5", "0,50000"),
        CLEAN.replace("Table:", "Column Family:").replace("partitions (", "keys ("),
        CLEAN.replace("Keyspace : shop", "").replace("Table: users", "Table: shop.users"),
        CLEAN + "\t\tTable (index): users.by_name\n\t\tSpace used (live): 5\n",
        CLEAN + "\t\tTable: users.by_name\n\t\tSpace used (live): 5\n",
        CLEAN.replace("(live):", "(live), bytes:").replace("partition mean bytes", "row mean size"),
        CLEAN.replace("\t\tSpace used (live)", "\t\tSSTables in each level: [\t\tSpace used (live)"),
        CLEAN.replace("535", "535.000000").replace("1536", "1.500KiB"),
        "$ nodetool tablestats -F json\n" + json.dumps(FORMATTED, indent=2) + "\nUptime (seconds) : 5\n",
        AS_YAML + "ID : 5\nUptime (seconds) : 5\n",
    ],
    ids=[
        "clean",
        "windows",
        "banner",
        "human",
        "locale",
        "old",
        "sorted",
        "index",
        "old index",
        "2.0",
        "glued",
        "decimals",
        "json",
        "yaml",
    ],
)
def test_each_spelling_gives_the_same_reading(read, text):
    assert read(text).readings == {("shop", "users"): [READING]}


@pytest.mark.parametrize("ratio", ["-1.0", "0.0", "NaN"])
def test_a_table_without_a_ratio_is_not_compressed(read, ratio):
    assert read(tablestats(space=100, ratio=ratio)).readings["shop", "users"][0].data_bytes == 100


def test_one_file_can_hold_several_nodes_with_their_info_and_status(read):
    status = "Status=Up/Down\n--  Address  Load\nUN  10.0.0.1  1.2 GiB  16\nDN  10.0.0.2  ?  16\n"
    output = read(f"Uptime (seconds)  : 50\n{CLEAN}{status}Uptime (seconds) : 70\n{CLEAN}{status}")
    assert (output.nodes_read, output.uptimes, len(output.addresses)) == (2, [50, 70], 2)


def test_a_file_named_twice_is_one_node(tmp_path):
    (tmp_path / "a").write_text(CLEAN)
    assert read_nodetool([tmp_path / "a", tmp_path / ".." / tmp_path.name / "a"]).nodes_read == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("1536", "1,536"), r"stats.txt:8: '1,536' is not a number"),
        (CLEAN.partition("\t\tSSTable Compression")[0], r"stats.txt:6: shop.users has no .* cut short"),
        (CLEAN.replace("Keyspace : shop", ""), r"stats.txt:6: no Keyspace line"),
        (CLEAN + "Space used (live): 5", r"stats.txt:19: .* twice"),
        ('{"shop": {"tables": {', "stats.txt:1: this is not whole JSON"),
        ("", "is not what"),
        ("Uptime (seconds) : 5", "Found no table"),
    ],
)
def test_a_mistake_is_named(read, text, words):
    with pytest.raises(InputError, match=words):
        read(text)


def test_every_real_output_is_read(corpus):
    files = sorted((corpus / "nodetool").glob("*stats*"))
    assert files
    for path in files:
        assert len(read_nodetool([path]).readings) == path.read_text().count("Table: "), path
    output = read_nodetool(sorted((corpus / "nodetool").glob("cassandra-2.1-*")))
    assert (output.uptimes, len(output.addresses)) == ([1_830_170], 3)


def test_the_three_outputs_can_be_in_separate_files(tmp_path):
    texts = {
        "cfstats": CLEAN + CLEAN.replace("users", "orders"),
        "info": "Gossip active    : true\nLoad             : 1.5 GB\nUptime (seconds) : 1830170\n",
        "status": "--  Address   Load     Tokens\nUN  10.0.0.1  1.5 GB  256\nUJ  10.0.0.2  9 KB  256\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    output = read_nodetool(tmp_path / name for name in texts)
    assert output.readings == {("shop", "users"): [READING], ("shop", "orders"): [READING]}
    assert (output.uptimes, output.addresses) == ([1_830_170], ["10.0.0.1", "10.0.0.2"])


@pytest.mark.parametrize("address", ["x.x.x.x", "10.0.0.0", "<redacted>"])
@pytest.mark.parametrize(
    "host_id", ["xxxx", "00000000-0000-0000-0000-000000000000", "00000000-0000-0000-0000-0000000000{}"]
)
def test_masked_nodes_are_each_counted_once(read, address, host_id):
    status = "".join(
        f"Datacenter: dc{centre}\n--  Address  Load  Tokens  Owns  Host ID  Rack\n"
        + "".join(f"UN  {address}  1 GB  256  ?  {host_id.format(centre + node)}  r1\n" for node in "123")
        for centre in "12"
    )
    assert len(read(CLEAN + status + CLEAN + status).addresses) == 6


@pytest.mark.parametrize("text", [AS_YAML, json.dumps(FORMATTED) + "\n"], ids=["yaml", "json"])
def test_formatted_outputs_of_several_nodes_can_be_joined(read, text):
    assert read(text * 3).readings == {("shop", "users"): [READING] * 3}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from([AS_YAML, json.dumps(FORMATTED)]), st.integers(0, 300), st.text("{[:'\"\n &*-1", max_size=3))
def test_damaged_formatted_output_is_read_or_refused(tmp_path_factory, text, place, damage):
    path = tmp_path_factory.getbasetemp() / "damaged.txt"
    path.write_text(text[:place] + damage + text[place + 1 :])
    try:
        assert read_nodetool([path]).nodes_read == 1
    except InputError as error:
        assert "damaged.txt" in str(error)
