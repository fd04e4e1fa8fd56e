"""The report, opened in Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support.assessing import assess_files

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --dump-dom"
MARKUP = "</pre></script><img src=x onerror=document.title=1><b id=loose>bold"

USE_THE_PAGE = """
const $ = (selector) => document.querySelector(selector);
const rows = () => [...document.querySelectorAll("#tables details")].filter((row) => row.checkVisibility());
const names = () => rows().map((row) => row.querySelector(".name").textContent);
const enter = (selector, value) => { $(selector).value = value; $(selector).dispatchEvent(new Event("input")); };
const seen = { title: document.title, loose: document.querySelectorAll("img, #loose").length };
seen.sections = [...document.querySelectorAll("section")].map((section) => section.id);
seen.summary = $("#summary").innerText;
seen.comment = $(".comment").textContent;
seen.ddl = $(".comment").closest("details").querySelector(".after").textContent;
seen.costliest = names()[0];
$("[data-sort='2']").click();
$("[data-sort='2']").click();
seen.smallest = names().slice(0, 2);
enter("#tables select", "blocker");
seen.blocked = names().length;
enter("#tables input", "T49");
seen.filtered = names();
enter("#findings input", "t250");
seen.findings = $("#findings output").value;
const link = $("#findings .finding:not([hidden]) a");
link.click();
seen.followed = $(link.hash).open && $(link.hash).checkVisibility();
enter("#findings input", "");
$("#rule-secondary-index").open = false;
dispatchEvent(new Event("beforeprint"));
seen.printed = $("#rule-secondary-index").open;
seen.overflow = document.documentElement.scrollWidth - document.documentElement.clientWidth;
seen.requests = performance.getEntriesByType("resource").length;
document.body.textContent = JSON.stringify(seen);
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    schema = f"""USE k; CREATE TABLE "{MARKUP}" (k int PRIMARY KEY, "{MARKUP}" duration) WITH comment = '{MARKUP}';"""
    schema += "".join(f"CREATE TABLE t{number} (k int PRIMARY KEY, v int);" for number in range(500))
    schema += "".join(f"CREATE INDEX ON t{number} (v);" for number in range(0, 500, 10))
    tables = {f"t{number}": {"rows": (number + 1) * 10**6, "row_bytes": 100} for number in range(500)}
    assess_files(folder, schema, {"tables": tables})
    return folder / "out" / "report.html"


def seen_by(script, report, tmp_path, width):
    page = tmp_path / "page.html"
    page.write_text(f"{report.read_text()}<script>{{{script}}}</script>")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    options = [*FLAGS.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", f"--window-size={width},900"]
    dom = subprocess.run([CHROMIUM, *options, page.as_uri()], capture_output=True, text=True, check=True).stdout
    return json.loads(html.unescape(re.search(r"<body>(\{.*\})\s*</body>", dom, re.DOTALL)[1]))


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_long_names_that_begin_alike_are_shown_whole_beside_their_bars(tmp_path):
    names = [f"cluster_membership_by_last_heartbeat_and_role_{number}" for number in range(3)]
    schema = "USE k;" + "".join(f"CREATE TABLE {name} (k int PRIMARY KEY);" for name in names)
    assess_files(tmp_path, schema, {"tables": {name: {"rows": 10**9, "row_bytes": 100} for name in names}})
    script = """const labels = [...document.querySelectorAll(".ranked a")];
    document.body.textContent = JSON.stringify({ cut: labels.map((each) => each.scrollWidth > each.clientWidth) });"""
    assert seen_by(script, tmp_path / "out" / "report.html", tmp_path, 900) == {"cut": [False] * 3}


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
@pytest.mark.parametrize("width", [1280, 500])
def test_a_report_of_500_tables_can_be_worked_from(report, tmp_path, width):
    seen = seen_by(USE_THE_PAGE, report, tmp_path, width)

    assert re.search(r"52 blockers.*Monthly cost.*\$.*Copy time.*days", seen.pop("summary"), re.DOTALL)
    assert MARKUP in seen.pop("ddl")
    assert seen == {
        "title": "Moving k to Amazon Keyspaces",
        "loose": 0,
        "sections": ["summary", "cost", "copy", "findings", "changes", "tables", "basis"],
        "comment": MARKUP,
        "costliest": "k.t499",
        "smallest": [f"k.{MARKUP}", "k.t0"],
        "blocked": 51,
        "filtered": ["k.t490"],
        "findings": "1 of 53",
        "followed": True,
        "printed": True,
        "overflow": 0,
        "requests": 0,
    }


def test_the_page_is_one_file_and_holds_no_markup_of_the_user(report):
    text = report.read_text()
    assert not re.search(r"<(?:link|img|iframe)\b|<script src|url\(|@import", text)
    assert html.escape(MARKUP) in text


def test_a_table_whose_type_is_blocked_is_not_ready(tmp_path):
    assess_files(tmp_path, f"USE k; CREATE TYPE u ({'f' * 200} int); CREATE TABLE t (k int PRIMARY KEY, v frozen<u>);")
    text = (tmp_path / "out" / "report.html").read_text()
    assert "Tables affected: 1 of 1." in text
    assert ">ready<" not in text


def test_an_unknown_extra_cost_says_so(tmp_path):
    assess_files(tmp_path, workload={"tables": {"orders": {"row_bytes": 2560, "writes_per_second": 400}}})
    page = (tmp_path / "out" / "report.html").read_text()
    assert re.search(r'(?s)<code>dual_writes</code>.*?<td class="n">(.*?)</td>', page)[1] == "unknown"
