"""What `demo --rows 2100 --json` must end in. `.ci/wheel` runs this file, with the result on standard input."""

import json
import sys
from pathlib import Path


def assert_demo_outcome(result, folder):
    """The demo ran in `folder`, with the folder tmp inside that as its TMPDIR."""
    assert sum(table["stored"] for table in result["tables"]) == 2099
    assert [table["name"] for table in result["tables"] if table["rejected"]] == ["shop.products"]
    assert "products_by_category" in (folder / result["report"]).read_text("utf-8")
    moved = result["cutover"]
    assert moved["go"] and moved["orders_stored"] == moved["orders_on_source"] + 50 > 50
    assert not list((folder / "tmp").iterdir())


if __name__ == "__main__":
    assert_demo_outcome(json.load(sys.stdin), Path())
