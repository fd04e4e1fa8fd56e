import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from migrate.assess.audit.templates import read_template

SCRIPT = """-- The keyspace isn't known yet: KS.
CREATE KEYSPACE IF NOT EXISTS KS WITH replication = VALUE;
CREATE TABLE KS.t (k int PRIMARY KEY, v frozen<list<int>>) WITH default_time_to_live = VALUE; OPEN
CREATE INDEX ON KS.t (v); CLOSE
"""


@pytest.mark.parametrize(
    ("name", "hole", "tags"),
    [
        ("a.cql.tmpl", "{{.Keyspace}}", ("{{- if .Indexed }}", "{{ end }}")),
        ("a.cql.j2", "{{ keyspace | default('k') }}", ("{% if indexed %}", "{% endif %} {# it's done #}")),
        ("a.cql.erb", "<%= @keyspace %>", ("<% if indexed %>", "<% end %>")),
        ("a.cql.mustache", "{{keyspace}}", ("{{#indexed}}", "{{/indexed}}")),
        ("a.cql.template", "$KEYSPACE", ("", "")),
        ("V1__a.cql", "${keyspace}", ("", "")),
        ("a.cql.in", "@KEYSPACE@", ("", "")),
    ],
)
def test_a_template_is_audited(audited, name, hole, tags):
    text = SCRIPT.replace("KS", hole).replace("VALUE", hole).replace("OPEN", tags[0]).replace("CLOSE", tags[1])
    result = audited({name: text})
    assert result.statements == 3
    assert [(each.rule, each.line, each.object) for each in result.findings] == [("secondary-index", 4, "t")]


def test_only_a_statement_without_placeholders_can_be_at_fault(audited):
    result = audited({"a.cql": "CREATE TABLE ${ks}.t (${columns});\nSELECT FROM;"})
    assert [(each.rule, each.line) for each in result.findings] == [
        ("unreadable-statement", 2),
        ("unchecked-string", 1),
    ]


PIECES = ["TRUNCATE ", "t", ";", "\n", "'", '"', "${a}", "{{", "}}", "{%", "%}", "<%", "%>", "--", "/*", "$$", "."]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_gives_items_on_its_own_lines(text):
    assert all(1 <= item.line <= text.count("\n") + 1 for item in read_template(text, "a"))
