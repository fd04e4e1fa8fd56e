"""The sizes and numbers of runs for each benchmark. The default plan takes about an hour on two cores."""

from dataclasses import dataclass, replace

from benchmarks.shapes import COLLECTIONS, EXPIRING, LARGE, NARROW, SMALL_TABLES, WIDE, Shape

COPY, VERIFY = "`copy`", "`verify`"
TOOLS = DSBULK, CQLSH = "DSBulk", "cqlsh COPY"
LIBRARIES = ACSYLLA, DRIVER = "acsylla script", "cassandra-driver script"


@dataclass(frozen=True)
class CopyCase:
    """One dataset, and how many times each client copies it."""

    shape: Shape
    rows: int
    runs: dict[str, int]  # by client
    goals: tuple[int, int] = (10, 2)  # rows per CPU-second, as a multiple of the best tool's and the best script's


@dataclass(frozen=True)
class Plan:
    minutes: float
    longest_run_seconds: float
    rows: int  # of the main table, whose rows are narrow
    narrow: list[CopyCase]
    shapes: list[CopyCase]
    sizes: list[CopyCase]
    repeat: int  # of what takes only seconds, or varies much
    repeat_long: int  # of runs at the quota, and of transforms
    small_rows: int  # for transforms, `sync` and read units
    capacity: int  # of the throttling table
    phase_seconds: float  # how long the throttling table keeps each capacity
    schema_tables: tuple[int, ...]
    replicated_rows: int  # on a source of three nodes
    feature_rows: tuple[int, ...]  # of the table that goes through a whole migration
    sections: tuple[str, ...] = ()  # those that run if none is named; by default, all


def _runs(ours: int, fast: int, slow: int = 0, verify: int = 0) -> dict[str, int]:
    return {COPY: ours, VERIFY: verify, DSBULK: fast, ACSYLLA: fast, CQLSH: slow, DRIVER: slow}


_SHAPES = {LARGE: 400_000, COLLECTIONS: 500_000, WIDE: 1_000_000, EXPIRING: 500_000}


def _narrow(large: dict[str, int], small: dict[str, int]) -> list[CopyCase]:
    return [CopyCase(NARROW, 1_000_000, large, goals=(20, 3)), CopyCase(NARROW, 100_000, small)]


DEFAULT = Plan(
    minutes=90,
    longest_run_seconds=240,
    rows=1_000_000,
    narrow=_narrow(_runs(3, 3, 3, verify=3), _runs(3, 3, 3, verify=3)),
    shapes=[
        *(CopyCase(shape, rows, _runs(3, 3, 3)) for shape, rows in _SHAPES.items()),
        # The tools start afresh for each table: cqlsh takes minutes, and DSBulk would take half an hour over 200.
        CopyCase(SMALL_TABLES, 1_000_000, {COPY: 3, ACSYLLA: 3, DRIVER: 3, CQLSH: 1}),
        CopyCase(SMALL_TABLES, 10_000, {DSBULK: 3}),
    ],
    sizes=[CopyCase(NARROW, 1_000, _runs(3, 3, 3)), CopyCase(NARROW, 5_000_000, _runs(3, 3))],
    repeat=3,
    repeat_long=1,
    small_rows=100_000,
    capacity=5_000,
    phase_seconds=30,
    schema_tables=(256, 2_560),
    replicated_rows=500_000,
    feature_rows=(2_000, 400_000),
)

_BESIDE_THE_SCRIPT = {COPY: 3, VERIFY: 3, ACSYLLA: 3}

SHORT = replace(  # `copy` and `verify` beside the fastest script, and beside DSBulk on narrow rows
    DEFAULT,
    minutes=21,
    narrow=_narrow(_BESIDE_THE_SCRIPT | {DSBULK: 2}, _BESIDE_THE_SCRIPT),
    shapes=[
        *(CopyCase(shape, _SHAPES[shape], _BESIDE_THE_SCRIPT) for shape in (LARGE, COLLECTIONS, EXPIRING)),
        CopyCase(SMALL_TABLES, 1_000_000, {COPY: 2, VERIFY: 1, ACSYLLA: 2}),
    ],
    sizes=[CopyCase(NARROW, 1_000, _BESIDE_THE_SCRIPT)],
    sections=("narrow", "sizes", "replicas", "shapes"),
)

FULL = Plan(
    minutes=24 * 60,
    longest_run_seconds=3_600,
    rows=1_000_000,
    narrow=_narrow(_runs(5, 5, 3, verify=5), _runs(5, 5, 3, verify=5)),
    shapes=[
        *(CopyCase(shape, 1_000_000, _runs(5, 3, 3)) for shape in _SHAPES),
        CopyCase(SMALL_TABLES, 1_000_000, _runs(5, 3, 3)),
    ],
    sizes=[CopyCase(NARROW, rows, _runs(3, 3, 3, verify=3)) for rows in (1_000, 10_000, 500_000, 5_000_000)],
    repeat=5,
    repeat_long=3,
    small_rows=500_000,
    capacity=5_000,
    phase_seconds=60,
    schema_tables=(256, 2_560),
    replicated_rows=2_000_000,
    feature_rows=(2_000, 2_000_000),
)

SMOKE = Plan(  # shows that everything runs; its figures mean nothing
    minutes=20,
    longest_run_seconds=240,
    rows=2_000,
    narrow=[CopyCase(NARROW, rows, _runs(1, 1, 1, verify=1)) for rows in (2_000, 200)],
    shapes=[CopyCase(shape, shape.table_rows or 2_000, _runs(1, 1, 1)) for shape in (*_SHAPES, SMALL_TABLES)],
    sizes=[],
    repeat=1,
    repeat_long=1,
    small_rows=1_000,
    capacity=1_000,
    phase_seconds=2,
    schema_tables=(32,),
    replicated_rows=2_000,
    feature_rows=(2_000,),
)

PLANS = {"default": DEFAULT, "short": SHORT, "full": FULL, "smoke": SMOKE}
