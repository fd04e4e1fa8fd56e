import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from migrate.assess.audit.placeholders import HOLE, read_string, substituted
from migrate.cql.parser import parse_statement


@pytest.mark.parametrize(
    ("template", "meaning"),
    [
        ("SELECT %s FROM %s.t WHERE k = %d LIMIT {n}", "SELECT unresolved FROM t WHERE k = ? LIMIT ?"),
        ('TRUNCATE "${ks}".t', "TRUNCATE t"),
        ("TRUNCATE app_{{ env }}.events_{0}", "TRUNCATE events_unresolved"),
        ("SELECT * FROM t WHERE {} AND {} IN ({}){}", "SELECT * FROM t WHERE unresolved = ? AND unresolved IN ?"),
        ("SELECT * FROM t{}", "SELECT * FROM t"),
        ("UPDATE t {} SET a = 1, {} WHERE k = {}", "UPDATE t SET a = 1, unresolved = ? WHERE k = ?"),
        ("INSERT INTO t (a, b) VALUES (%s) USING TTL %s", "INSERT INTO t (unresolved) VALUES (?) USING TTL ?"),
        ("UPDATE t SET m = {a: 1}, s = {'x'} WHERE k = $$a$$", "UPDATE t SET m = {a: 1}, s = {'x'} WHERE k = 'a'"),
        ("DELETE FROM t WHERE k IN (", "DELETE FROM t WHERE k IN (?)"),
        ("ALTER TABLE t WITH caching = {{'keys': 'ALL'}}", "ALTER TABLE t WITH caching = {'keys': 'ALL'}"),
    ],
)
def test_holes_are_filled_to_suit_their_place(template, meaning):
    assert read_string(substituted(template, {}, ()), "a", 1).statements == [parse_statement(meaning)]


WORDS = [HOLE, "SELECT", "DELETE", "FROM", "WHERE", "IN", "{{", "%s", *"t()'\";=,.{}$\n"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(WORDS), max_size=12))
def test_any_string_is_read_or_passed_over(words):
    text = "SELECT " + " ".join(words)
    reading = read_string(substituted(text, {}, ()), "a", 5)
    for statement in reading.statements if reading else []:
        assert 5 <= statement.line <= 5 + text.count("\n")
