from dataclasses import replace

import pytest

from migrate.results.demo import DemoTable
from tests.support.demo_outcome import assert_demo_outcome


@pytest.mark.long
def test_the_demo_moves_the_shop_whatever_aws_login_the_user_has(cli, tmp_path):
    """`.ci/wheel` checks the same with the installed wheel."""
    (temporary := tmp_path / "tmp").mkdir()
    env = {"AWS_PROFILE": "not-there", "AWS_SESSION_TOKEN": "stale", "TMPDIR": temporary}
    result = cli("demo", "--rows", 2100, "--json", env=env)

    assert result.code == 0, result.stderr
    assert_demo_outcome(result.json, tmp_path)


@pytest.mark.parametrize("change", [{"stored": 8}, {"rejected": 0}, {"differences": 2}, {"differences": None}])
def test_any_other_outcome_is_not_as_expected(change):
    table = DemoTable("shop.products", seeded=10, oversized=1, rejected=1, stored=9, differences=1)
    assert table.as_expected
    assert not replace(table, **change).as_expected
