"""Each line that should be a blocker carries its rule and table after HIT, in the language's own comment."""

import re

import pytest

SAMPLES = {
    "dao.py": r'''
"""TRUNCATE documented"""
TABLE = "users"
# session.execute("TRUNCATE commented")
session.execute("TRUNCATE " + TABLE)  # HIT truncate users
session.execute(f"SELECT COUNT(*) FROM {ks}.{TABLE} WHERE k = {row['k']!r}")  # HIT aggregate users
session.execute(
    """
    DELETE FROM a  -- HIT in-write a
    WHERE k IN %s
    """
)
q = ("UPDATE b SET v = %(v)s "  # HIT in-write b
     'WHERE k IN ({})'.format(marks))
q = "-- note\nSELECT max(v)\nFROM %s" % (TABLE,)  # HIT aggregate users
q = f"DELETE FROM c WHERE k IN ({', '.join('?' * n)})"  # HIT in-write c
q = r'TRUNCATE "Mixed"'  # HIT truncate Mixed
q = f"UPDATE d SET m = m + {{'a': {v}}} WHERE k IN ?"  # HIT in-write d
log.info("TRUNCATE failed")
''',
    "Dao.java": r'''
class Dao {
  static final String BASE = "DELETE FROM " + Tables.KS + ".a ";
  /* "TRUNCATE commented" */
  @Query("select count(*) from b where k = ?0") long count(); // HIT aggregate b
  void run() {
    session.execute(BASE + "WHERE k IN ?"); // HIT in-write a
    session.execute("""
        BEGIN BATCH
          DELETE FROM c WHERE k IN (1, 2); // HIT in-write c
        APPLY BATCH""");
    session.execute(String.format("TRUNCATE %s.%s", ks(), NAME)); // HIT truncate d
    session.execute("UPDATE \"E\" SET v = '" + esc(v, ")") + "' " // HIT in-write E
        + "WHERE k IN (" + String.join(",", ids) + ")");
    String q = "DELETE FROM g WHERE c = 1"; // HIT in-write g
    q += " AND k IN ?";
    StringBuilder b = new StringBuilder("DELETE FROM f "); // HIT in-write f
    b.append("WHERE k ").append("IN (");
    for (String id : ids) b.append('?');
    throw new IllegalStateException("TRUNCATE refused");
  }
  static final String NAME = "d";
}
''',
    "Dao.kt": r'''
const val T: String = "a"
val one = "TRUNCATE $T" // HIT truncate a
val two = """
    |SELECT sum(v) // HIT aggregate b
    |FROM ${conf.get("x")}.b""".trimMargin()
val three = "DELETE FROM " + "c" + " WHERE k IN :ks" // HIT in-write c
''',
    "Dao.scala": r'''
val one = s"TRUNCATE ${settings.keyspace}.a" // HIT truncate a
val two = cql"""SELECT avg(v) // HIT aggregate b
  |FROM b WHERE k = $k""".stripMargin
''',
    "dao.go": r"""
const (
    table = "a"
    purge = `DELETE FROM b ` + // HIT in-write b
        `WHERE k IN ?`
)
func f() {
    s.Query(fmt.Sprintf("TRUNCATE %s", table)).Exec() // HIT truncate a
    q := "UPDATE c SET v = ? " // HIT in-write c
    q += "WHERE k IN ?"
    return fmt.Errorf("TRUNCATE failed")
}
""",
    "dao.ts": r"""
await client.execute(`TRUNCATE ${this.keyspace}.a`); // HIT truncate a
const q: string = 'SELECT min(v) FROM b WHERE k = \'x\'' + more; // HIT aggregate b
const css = "truncate flex", pattern = /"TRUNCATE c"/;
""",
    "dao.js": """client.execute("truncate a", [], done); // HIT truncate a""",
    "Dao.cs": r'''
class Dao { void F() {
  session.Execute($"TRUNCATE {Conf.Get(1)}.a"); // HIT truncate a
  var q = @"SELECT COUNT(*) // HIT aggregate B
            FROM ""B""";
  var r = """
    DELETE FROM c WHERE k IN ? // HIT in-write c
    """;
} }
''',
    "dao.rb": r"""
session.execute("TRUNCATE #{config["ks"]}.a") # HIT truncate a
session.execute(<<~CQL, arguments: [1])
  SELECT COUNT(*) -- HIT aggregate b
  FROM #{ks}.b
CQL
q = %q(DELETE FROM c WHERE k IN (1)) # HIT in-write c
puts "TRUNCATE done"
""",
    "dao.rs": r"""
/// "TRUNCATE documented"
const T: &str = "a";
fn f() {
    s.query(format!("TRUNCATE {}", T), ()); // HIT truncate a
    s.query(r#"SELECT COUNT(*) FROM "B""#, ()); // HIT aggregate B
    // NEXT in-write c
    let q = "DELETE FROM c \
             WHERE k IN ?";
    println!("TRUNCATE done");
}
""",
    "dao.php": r"""<?php
$t = 'a';
$s->execute('TRUNCATE ' . $this->ks . ".$t"); // HIT truncate a
$q = <<<CQL
  SELECT COUNT(*) FROM {$ks}.b WHERE k = $k -- HIT aggregate b
CQL;
echo "TRUNCATE done";
""",
    "dao.cpp": r"""
#define WIPE "TRUNCATE a" // HIT truncate a
void f() {
  cass_statement_new("DELETE FROM b " // HIT in-write b
                     "WHERE k IN ?", 1);
  auto q = R"cql(SELECT COUNT(*) FROM "C")cql"; // HIT aggregate C
  std::cout << "TRUNCATE done";
}
""",
    "wipe.sh": r"""
cqlsh "$HOST" -e "TRUNCATE $KS.a" # HIT truncate a
cqlsh <<EOF
USE k;
TRUNCATE b; -- HIT truncate k.b
EOF
echo "TRUNCATE done"
""",
    "dao.lua": r"""
-- db:query("TRUNCATE commented")
db:query("TRUNCATE TABLE a") -- HIT truncate a
local q = [[
  SELECT COUNT(*) FROM b]] .. " WHERE k = ?" -- HIT aggregate b
q = "DELETE FROM c " .. "WHERE k IN ?" -- HIT in-write c
""",
    "dao.pl": r"""
$s->execute("DELETE FROM $ks.a " . 'WHERE k IN ?'); # HIT in-write a
my $q = <<"CQL";
SELECT COUNT(*) FROM b -- HIT aggregate b
CQL
$q = q{TRUNCATE c}; # HIT truncate c
""",
    "dao.ex": r'''
@doc """
TRUNCATE documented
"""
query = """
SELECT COUNT(*) FROM #{realm}.a -- HIT aggregate a
"""
Xandra.execute(conn, "DELETE FROM :keyspace.b " <> "WHERE k IN ?") # HIT in-write b
q = ~s(TRUNCATE c) # HIT truncate c
''',
    "Dao.hs": r"""
a = [r| SELECT count(*) FROM a WHERE k = ?|] -- HIT aggregate a
-- NEXT in-write b
b = "DELETE FROM b \
    \WHERE k IN ?"
c = pack "DELETE FROM " <> pack ks <> pack ".c WHERE k IN ?" -- HIT in-write c
""",
    "dao.erl": """f() -> cqerl:run_query(C, "DELETE FROM a " ++ "WHERE k IN ?"). % HIT in-write a""",
    "dao.clj": """(alia/execute session (str "DELETE FROM a " "WHERE k IN ?")) ; HIT in-write a""",
    "dao.swift": r"""try await client.query("TRUNCATE \(keyspace).a") // HIT truncate a""",
    "dao.dart": """client.execute('TRUNCATE $keyspace.a'); // HIT truncate a""",
    "Dao.vb": """session.Execute("DELETE FROM a " & "WHERE k IN ?") ' HIT in-write a""",
    "wipe.ps1": """cqlsh -e "TRUNCATE a" # HIT truncate a""",
    "main.tf": """cql = <<-EOT\n  TRUNCATE ${var.ks}.a -- HIT truncate a\nEOT\n""",
    "Makefile": """wipe:\n\tcqlsh -e "TRUNCATE a" # HIT truncate a\n""",
    "wipe": """#!/usr/bin/env python3\nsession.execute("TRUNCATE a")  # HIT truncate a\n""",
    "queries.json": """{"help": "Select one from list",\n"wipe": "TRUNCATE \\"A\\""} // HIT truncate A""",
    "job.yaml.j2": """wipe: TRUNCATE {{ keyspace }}.a # HIT truncate a\n""",
    "queries.yaml": r"""
# wipe: TRUNCATE commented
wipe: TRUNCATE <<keyspace:k>>.a # HIT truncate a
count: |
  SELECT COUNT(*) -- HIT aggregate b
  FROM b
list:
  - 'DELETE FROM c WHERE k IN (''x'')' # HIT in-write c
  - "TRUNCATE \"D\"" # HIT truncate D
help: Select one from list
""",
    "queries.xml": """<queries>
  <!-- TRUNCATE commented -->
  <q cql="TRUNCATE a"/> <!-- HIT truncate a -->
  <q>
    SELECT COUNT(*) FROM b <!-- HIT aggregate b -->
    WHERE k &lt; 1</q>
  <q><![CDATA[DELETE FROM c WHERE k IN (1) AND c < 2]]></q> <!-- HIT in-write c -->
</queries>
""",
    "queries.properties": r"""
# wipe=TRUNCATE commented
# NEXT in-write a
Dao.purge=DELETE FROM ${ks}.a \
    WHERE k IN :ks
# NEXT truncate b
wipe = TRUNCATE b
""",
    "application.conf": """
// wipe = "TRUNCATE commented"
wipe = "TRUNCATE a" # HIT truncate a
""",
}


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
@pytest.mark.parametrize("name", SAMPLES)
def test_statements_are_found_on_their_lines(audited, name, saved):
    expected = [
        (number + (mark == "NEXT"), rule, table)
        for number, line in enumerate(SAMPLES[name].split("\n"), 1)
        for mark, rule, table in re.findall(r"(HIT|NEXT) (\S+) (\S+)", line)
    ]
    findings = audited({name: saved(SAMPLES[name])}).findings
    assert [(each.line, each.rule, each.object) for each in findings if each.severity == "blocker"] == expected
    assert {each.file for each in findings} == {name}
