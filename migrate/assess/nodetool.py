"""Reads the text that `nodetool tablestats` (or `cfstats`), `info` and `status` print, on Cassandra, DSE and
ScyllaDB."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from migrate.cql.script import read_text
from migrate.errors import InputError

_FIELDS = {
    "space used (live)": "disk_bytes",
    "sstable compression ratio": "compression_ratio",
    "number of keys (estimate)": "partitions",
    "number of partitions (estimate)": "partitions",
    "memtable data size": "memtable_bytes",
    "local read count": "reads",
    "local write count": "writes",
    "compacted partition mean bytes": "mean_partition_bytes",
    "compacted partition maximum bytes": "max_partition_bytes",
    "compacted row mean size": "mean_partition_bytes",
    "compacted row maximum size": "max_partition_bytes",
}
# With --format json or yaml, each label is spelled with underscores.
_LABELS_BY_KEY = {"_".join(re.findall(r"\w+", label)): label for label in _FIELDS}
_FORMATTED = re.compile(r"^\{|^total_number_of_tables:|^\S+:\n(?= +(?:read|write|pending|tables)\w*:)", re.MULTILINE)
_NOT_YAML = re.compile(r"^(?![ \n]|\S+:$|total_number_of_tables:)", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_REQUIRED = {"disk_bytes": "Space used (live)", "compression_ratio": "SSTable Compression Ratio"}
_TABLE_HEADINGS = ("table", "column family")
# nodetool groups no thousands, and writes the decimal mark of its locale. Three decimals need a unit such as KiB, since
# without one they are more likely thousands that a spreadsheet has grouped.
_AMOUNT = re.compile(
    r"(?P<number>[0-9]{1,20}(?:[.,](?:[0-9]{1,2}|0{6}|[0-9]{3}(?= ?[kmgt]ib)))?) ?(?:bytes?|b|(?P<prefix>[kmgt])i?b)?"
)
_RATIO = re.compile(r"[0-9]{1,3}(?:[.,][0-9]+)?(?:e-0?[0-9])?")
_NOT_MEASURED = re.compile(r"-1(?:[.,]0+)?|nan")
_STATUS_ROW = re.compile(r"[UDX?][NLJMS] (?P<address>\S+) (?:[0-9?]|.*\b[KMGT]i?B\b)")
_HOST_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_IP_ADDRESS = re.compile(r"[0-9]+(?:\.[0-9]+){3}")


@dataclass(frozen=True)
class NodeTableStats:
    """The statistics of one table on one node. Reads and writes are counted from when the node started."""

    disk_bytes: float
    compression_ratio: float  # 0 where the table is empty or not compressed
    memtable_bytes: float = 0
    partitions: float | None = None
    reads: float | None = None
    writes: float | None = None
    mean_partition_bytes: float = 0
    max_partition_bytes: float = 0

    @property
    def data_bytes(self) -> float:
        return self.disk_bytes / (self.compression_ratio or 1) + self.memtable_bytes


@dataclass
class NodetoolOutput:
    readings: dict[tuple[str, str], list[NodeTableStats]] = field(
        default_factory=lambda: defaultdict(list)
    )  # By keyspace and table, with one entry for each node.
    uptimes: list[float] = field(default_factory=list)  # from `info`
    # From `status`: how many nodes have each data centre and host id, or else address. Only masked ones are shared.
    members: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def addresses(self) -> list[str]:
        """The host id or address of each node that `status` lists."""
        return [name for _, name in self.members.elements()]

    @property
    def nodes_read(self) -> int:
        return max(map(len, self.readings.values()), default=0)


def read_nodetool(paths: Iterable[Path]) -> NodetoolOutput:
    """Parse the files. Each may hold any of the three outputs, from any number of nodes, one after another."""
    output = NodetoolOutput()
    files = list({path.resolve(): path for path in paths}.values())
    for path in files:
        if not _OutputParser(path, output).read():
            raise InputError(
                f"{path} is not what `nodetool tablestats`, `info` or `status` prints. "
                "Save it with `nodetool tablestats > FILE`."
            )
    if files and not output.readings:
        raise InputError(
            f"Found no table in {', '.join(map(str, files[:3]))}. Add the output of `nodetool tablestats`."
        )
    return output


class _OutputParser:
    def __init__(self, path: Path, output: NodetoolOutput) -> None:
        self._path, self._output = path, output
        self._keyspace: str | None = None
        self._table: tuple[str, str] | None = None
        self._table_line = 0
        self._values: dict[str, float] = {}
        self._data_centre = ""
        self._listed: Counter[tuple[str, str]] = Counter()  # the rows of `status` since its last heading
        self._has_heading = False

    def read(self) -> bool:
        """Add the file's contents to the output, and return whether anything in it was recognised."""
        text = _COLOUR.sub("", read_text(self._path).replace("\ufeff", ""))
        found = self._formatted(text)
        for number, line in enumerate(text.split("\n"), 1):
            # Early releases of ScyllaDB do not end the line that lists the levels.
            found |= self._line(number, " ".join(line.rpartition("[\t")[2].split()))
        self._end_table()
        return found

    def _formatted(self, text: str) -> bool:
        """Read each output of `tablestats --format json` or `yaml`, and return whether there was one."""
        found, end, line = False, 0, 1
        while opening := _FORMATTED.search(text, end):
            start = opening.start()
            line += text.count("\n", end, start)
            try:
                if opening[0] == "{":
                    document, end = json.JSONDecoder().raw_decode(text, start)
                else:
                    after = _NOT_YAML.search(text, opening.end())
                    again = text.find("\n" + opening[0], start)  # where the next node's output starts
                    end = min(after.start() if after else len(text), again + 1 if again >= 0 else len(text))
                    document = YAML(typ="base").load(text[start:end])
            except (ValueError, YAMLError, RecursionError):
                raise self._error(line, "this is not whole JSON or YAML. Was the output cut short?") from None
            found |= self._document(line, document)
            line += text.count("\n", start, end)
        return found

    def _document(self, line: int, document: Any) -> bool:
        tables = [
            (keyspace, name, values)
            for keyspace, entry in _mapping(document).items()
            for name, values in _mapping(_mapping(entry).get("tables")).items()
        ]
        for keyspace, name, values in tables:
            self._keyspace = keyspace
            self._begin_table(line, name)
            for key, value in _mapping(values).items():
                if self._table and (label := _LABELS_BY_KEY.get(key)):
                    text = "nan" if value in (None, ".NaN") else str(value)
                    self._values[_FIELDS[label]] = self._number(line, label, text)
            self._end_table()
        self._keyspace = None
        return bool(tables)

    def _status_row(self, line: str, address: str) -> None:
        """Count a node. Each node's `status` lists the same ones again, but one list has no node twice."""
        host_id = _HOST_ID.search(line)
        node = self._data_centre, host_id[0] if host_id else address
        is_repeated = not self._has_heading and _IP_ADDRESS.fullmatch(address)  # lists that were joined after a grep
        self._listed[node] = 1 if is_repeated else self._listed[node] + 1
        self._output.members[node] = max(self._output.members[node], self._listed[node])

    def _line(self, number: int, line: str) -> bool:
        if row := _STATUS_ROW.match(line):
            self._status_row(line, row["address"])
            return True
        label, colon, value = (part.strip() for part in line.partition(":"))
        label = label.lower().removesuffix(", bytes")
        if label == "datacenter" or label.startswith("-- address"):
            self._data_centre = value or self._data_centre
            self._listed, self._has_heading = Counter(), True
        if not colon:
            return False
        if label == "uptime (seconds)":
            self._output.uptimes.append(max(self._number(number, label, value), 1))
            return True
        if label in ("keyspace", "table (index)", *_TABLE_HEADINGS):
            self._end_table()
            if label == "keyspace":
                self._keyspace = value
            elif label in _TABLE_HEADINGS:
                self._begin_table(number, value)
                return True
        elif self._table and label in _FIELDS:
            if _FIELDS[label] in self._values:
                raise self._error(number, f"{'.'.join(self._table)} has this line twice. Is a Table line missing?")
            self._values[_FIELDS[label]] = self._number(number, label, value)
        return False

    def _begin_table(self, number: int, name: str) -> None:
        # With --sort there are no Keyspace lines, and names are qualified. One more dot marks an index.
        parts = [self._keyspace, *name.split(".")] if self._keyspace else name.split(".")
        if len(parts) == 1:
            raise self._error(number, "no Keyspace line comes before this table. Give the whole output.")
        if len(parts) == 2:
            self._table, self._table_line = (parts[0], parts[1]), number

    def _end_table(self) -> None:
        if self._table:
            for name, label in _REQUIRED.items():
                if name not in self._values:
                    problem = f"{'.'.join(self._table)} has no `{label}` line. Was the output cut short?"
                    raise self._error(self._table_line, problem)
            self._output.readings[self._table].append(NodeTableStats(**self._values))
        self._table, self._values = None, {}

    def _number(self, line: int, label: str, text: str) -> float:
        value = text.lower()
        if _NOT_MEASURED.fullmatch(value):
            return 0
        if label.endswith("ratio"):
            if _RATIO.fullmatch(value):
                return float(value.replace(",", "."))
        elif amount := _AMOUNT.fullmatch(value):
            return float(amount["number"].replace(",", ".")) * float(1024 ** " kmgt".index(amount["prefix"] or " "))
        raise self._error(line, f"{text[:40]!r} is not a number as nodetool prints it. Give its output unchanged.")

    def _error(self, line: int, text: str) -> InputError:
        return InputError(f"{self._path}:{line}: {text}")


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
