"""Invented files for `assess` and `audit`: a DESCRIBE dump, and an application that uses its tables."""

from pathlib import Path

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
_REPOSITORY = """package example;

public class Repository{number} {{
    private static final String TABLE = "{table}";

    void prepare(CqlSession session) {{
        // Each statement is prepared once.
        find = session.prepare("SELECT c0, c1 FROM " + TABLE + " WHERE id = ? AND at > ? LIMIT 50");
        save = session.prepare("INSERT INTO {table} (id, at, c0, c1) VALUES (?, ?, ?, ?) USING TTL 3600");
        change = session.prepare("UPDATE {table} SET c2 = ? WHERE id = ? AND at = ? IF EXISTS");
        remove = session.prepare("DELETE FROM {table} WHERE id = ? AND at = ?");
        log.debug("Prepared the statements of {{}}", TABLE);
    }}
}}
"""
STATEMENTS_PER_TABLE = _REPOSITORY.count("session.prepare")


def write_inputs(folder: Path, tables: int) -> None:
    (folder / "schema.cql").write_text("".join(map(_table, range(tables))))
    (folder / "workload.yaml").write_text(f"quotas: {{tables: {2 * tables}}}\n")  # or the count would be a blocker
    (folder / "src").mkdir()
    for number in range(tables):
        table = f"k{number // _TABLES_PER_KEYSPACE}.t{number}"
        (folder / "src" / f"Repository{number}.java").write_text(_REPOSITORY.format(number=number, table=table))


def _table(number: int) -> str:
    keyspace, place = divmod(number, _TABLES_PER_KEYSPACE)
    columns = "".join(f"    c{at} {_TYPES[(number + at) % len(_TYPES)]},\n" for at in range(4 + number % 9))
    table = (
        f"CREATE TABLE k{keyspace}.t{number} (\n    id uuid,\n    at timeuuid,\n{columns}    PRIMARY KEY (id, at)\n)"
    )
    return f"{'' if place else _KEYSPACE.format(keyspace)}{table} WITH {_OPTIONS};\n\n"
