"""Time `assess` on invented DESCRIBE dumps, from the start of the command until its report is written."""

import tempfile
from argparse import ArgumentParser
from pathlib import Path
from statistics import median

from benchmarks.bench import COMMAND, hardware
from benchmarks.measure import measure

_KEYSPACE = "CREATE KEYSPACE k{} WITH replication = {{'class': 'NetworkTopologyStrategy', 'dc1': '3'}};\n"
_TYPES = "text", "bigint", "timestamp", "map<text, text>", "decimal", "set<uuid>", "blob", "frozen<list<int>>"
_OPTIONS = """CLUSTERING ORDER BY (at DESC)
    AND additional_write_policy = '99p'
    AND allow_auto_snapshot = true
    AND bloom_filter_fp_chance = 0.01
    AND caching = {'keys': 'ALL', 'rows_per_partition': 'NONE'}
    AND cdc = false
    AND comment = ''
    AND compaction = {'class': 'SizeTieredCompactionStrategy', 'max_threshold': '32', 'min_threshold': '4'}
    AND compression = {'chunk_length_in_kb': '16', 'class': 'org.apache.cassandra.io.compress.LZ4Compressor'}
    AND memtable = 'default'
    AND crc_check_chance = 1.0
    AND default_time_to_live = 0
    AND extensions = {}
    AND gc_grace_seconds = 864000
    AND incremental_backups = true
    AND max_index_interval = 2048
    AND memtable_flush_period_in_ms = 0
    AND min_index_interval = 128
    AND read_repair = 'BLOCKING'
    AND speculative_retry = '99p'"""
_TABLES_PER_KEYSPACE = 32


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, nargs="+", default=[256, 2560], help="default: %(default)s")
    parser.add_argument("--repeat", type=int, default=3, help="default: %(default)s")
    arguments = parser.parse_args()
    print(hardware())
    for count in arguments.tables:
        with tempfile.TemporaryDirectory(prefix="keyspaces-benchmark-") as name:
            folder = Path(name)
            (folder / "schema.cql").write_text("".join(map(_table, range(count))))
            (folder / "workload.yaml").write_text(f"quotas: {{tables: {count}}}\n")  # or the count would be a blocker
            files = ["--schema", folder / "schema.cql", "--workload", folder / "workload.yaml", "--dir", folder]
            costs = [measure([COMMAND, "assess", *files, "--json"]) for _ in range(arguments.repeat)]
        wall, peak = median(cost.wall_seconds for cost in costs), max(cost.peak_megabytes for cost in costs)
        print(f"{count:,} tables: {wall:.1f} s, {peak:.0f} MB")


def _table(number: int) -> str:
    keyspace, place = divmod(number, _TABLES_PER_KEYSPACE)
    columns = "".join(f"    c{at} {_TYPES[(number + at) % len(_TYPES)]},\n" for at in range(4 + number % 9))
    table = (
        f"CREATE TABLE k{keyspace}.t{number} (\n    id uuid,\n    at timeuuid,\n{columns}    PRIMARY KEY (id, at)\n)"
    )
    return f"{'' if place else _KEYSPACE.format(keyspace)}{table} WITH {_OPTIONS};\n\n"


if __name__ == "__main__":
    main()
