import random
from decimal import Decimal

import pytest
from cassandra.cqltypes import lookup_casstype

from migrate.config.choices import Mode
from migrate.cql.canonical import cell_hashes
from migrate.cql.cells import Cells
from migrate.keyspaces.behaviour import TargetBehaviour
from migrate.plan.adaptation import adapted, obstacles
from migrate.plan.table_plan import TablePlan
from migrate.probes.assumptions import ASSUMPTIONS
from migrate.state.behaviour import read_behaviour, save_findings
from migrate.state.files import StoredFileError
from tests.support.batches import table_part


@pytest.mark.parametrize(
    ("type", "codec", "wrap"),
    [("decimal", "DecimalType", lambda each: each), ("list<decimal>", "ListType(DecimalType)", lambda each: [each])],
)
def test_without_their_scale_decimals_hash_alike_exactly_when_they_are_equal(type, codec, wrap):
    draw, table = random.Random(0), table_part(f"k int PRIMARY KEY, v {type}").table
    digits = (0, 1, 10, 100, -1, -10, 199, 1_990, 10**30, 10**31 + 1)
    numbers = [Decimal(f"{draw.choice(digits)}E{draw.randint(-3, 2)}") for _ in range(300)]
    cells = Cells.of_rows(
        [(lookup_casstype(codec).to_binary(wrap(each), 4),) for each in numbers] + [(None,), (b"",)], 1
    )
    by_value = adapted(TablePlan(table, table), TargetBehaviour(keeps_decimal_scale=False)).target
    hashes = cell_hashes(by_value.regulars, cells)[:, 0].tolist()
    values = [*numbers, None, b""]
    assert len(set(hashes)) == len(set(values)) == len(set(zip(hashes, values, strict=True)))
    assert len(set(cell_hashes(table.regulars, cells)[:, 0].tolist())) > len(set(hashes))


def test_what_the_probes_find_is_kept_for_that_target_and_changes_the_plan(tmp_path):
    probes, table = {each.name: each for each in ASSUMPTIONS}, table_part("k int PRIMARY KEY, v int").table
    seen = {"unset binds": [None], "order of past timestamps": [[3]], "scale of a decimal": "this error: denied"}
    for name, observed in seen.items():
        save_findings(tmp_path, "keyspaces://us-east-2", probes[name].settles(observed))
    found = read_behaviour(tmp_path, "keyspaces://us-east-2")
    assert found == TargetBehaviour(takes_unset_values=False, orders_past_timestamps=False)
    assert read_behaviour(tmp_path, "keyspaces://eu-west-1") == TargetBehaviour()
    assert not adapted(TablePlan(table, table), found).binds_unset
    (obstacle,) = obstacles([TablePlan(table, table, mode=mode) for mode in Mode], found)
    assert "cannot use dual_writes" in obstacle

    next(tmp_path.glob("behaviour/*")).write_text("[]")
    with pytest.raises(StoredFileError, match="is damaged"):
        read_behaviour(tmp_path, "keyspaces://us-east-2")
