from dataclasses import replace

import pytest

from migrate.results.demo import DemoTable


def test_the_demo_moves_the_shop_whatever_aws_login_the_user_has(cli, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    env = {"AWS_PROFILE": "not-there", "AWS_SESSION_TOKEN": "stale", "TMPDIR": temporary}
    result = cli("demo", "--rows", 2100, "--json", env=env)

    assert result.code == 0, result.stderr
    assert sum(table["stored"] for table in result.json["tables"]) == 2099
    assert [table["name"] for table in result.json["tables"] if table["rejected"]] == ["shop.products"]
    assert "products_by_category" in (cli.folder / result.json["report"]).read_text()
    moved = result.json["cutover"]
    assert moved["go"] and moved["orders_stored"] == moved["orders_on_source"] + 50 > 50
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("change", [{"stored": 8}, {"rejected": 0}, {"differences": 2}, {"differences": None}])
def test_any_other_outcome_is_not_as_expected(change):
    table = DemoTable("shop.products", seeded=10, oversized=1, rejected=1, stored=9, differences=1)
    assert table.as_expected
    assert not replace(table, **change).as_expected
