"""The options of a rehearsal target. Most of them are flags of the `rehearse` command."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

from migrate.config.did_you_mean import did_you_mean
from migrate.errors import InputError
from migrate.keyspaces import limits
from migrate.keyspaces.quotas import DEFAULT_QUOTAS, Quotas

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Options:
    """How a rehearsal target behaves. Rates are per second, and a rate of 0 means no limit."""

    host: str = LOOPBACK
    port: int = 0  # 0 picks any free port
    peers: int = 9
    region: str = "us-east-1"
    quotas: Quotas = DEFAULT_QUOTAS
    table_write_units: int | None = None  # None uses each table's own settings
    table_read_units: int | None = None
    partition_write_units: int = limits.PARTITION_WRITE_UNITS
    connection_requests: int = limits.CONNECTION_REQUESTS
    ddl_seconds: float = 1.0
    long_ddl_seconds: float | None = None  # for pre-warming and adding a Region; None uses `ddl_seconds`
    range_delete_seconds: float = 0.0
    stream_delay_seconds: float = 0.2  # how long a change takes to appear in its stream
    shard_records: int = 5_000  # how many records make a stream's shards close
    idle_seconds: float = 350.0
    latency_ms: float = 0.0
    discard: bool = False
    faults: str | None = None
    seed: int = 0


def parse_quotas(settings: Iterable[str]) -> Quotas:
    """Parses values of `--quota`, such as `tables=500`. Quotas that are not named keep their defaults."""
    names, given = [each.name for each in fields(Quotas)], {}
    for setting in settings:
        name, _, value = (part.strip() for part in setting.lower().replace("-", "_").partition("="))
        if name not in names:
            raise InputError(f"--quota knows no {name!r}. {did_you_mean(name, names)}")
        if not (value.isdecimal() and len(value) < 16 and int(value)):
            raise InputError(f"--quota takes a positive whole number, as in {name}=500, not {setting!r}.")
        given[name] = int(value)
    return Quotas(**given)
