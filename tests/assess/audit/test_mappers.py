"""Each line that should be a blocker carries its rule and table after HIT."""

import re

import pytest

PROJECTS = {
    "spring": {
        "User.java": """import org.springframework.data.cassandra.core.mapping.Table;
            @Table("people") class User {
              @Indexed String email; // HIT secondary-index people
            }""",
        "Users.java": """import org.springframework.data.repository.CrudRepository;
            interface Users extends CrudRepository<User, UUID> {
              long countByEmail(String email); // HIT aggregate people
              @Query("SELECT total FROM totals WHERE k = ?0") long countByKind(String kind);
            }""",
        "Orders.java": "import org.springframework.data.jpa.*; interface Orders extends JpaRepository<Order, Long> {}",
        "Service.java": """class Service { Users users; Orders orders; void f() {
              users.deleteAll(); // HIT truncate people
              users.deleteAll(some); orders.deleteAll(); stream.count(); // users.count();
              users.count(); // HIT aggregate people
            } }""",
        "sql/Users.java": "import org.springframework.data.jpa.*; interface Users extends JpaRepository<User, Long> {}",
        "sql/Job.java": "class Job { Users users; void f() { users.deleteAll(); } }",
        "web/Page.java": "import sql.Users; class Page { Users users; long f() { return users.count(); } }",
        "Admin.kt": """import org.springframework.data.cassandra.core.CassandraOperations
            class Admin(val db: CassandraOperations) {
              fun f() = db.truncate(User::class.java) // HIT truncate people
            }""",
    },
    "builder": {
        "Dao.java": """import static com.datastax.oss.driver.api.querybuilder.QueryBuilder.*;
            class Dao { static final String T = "b"; void truncate() {
              selectFrom(keyspace, "a")
                  .countAll(); // HIT aggregate a
              QueryBuilder.truncate("c"); // HIT truncate c
              file.truncate(0);
              deleteFrom("d").whereColumn("k").in(bindMarker()); // HIT in-write d
              selectFrom("e").all().whereColumn("k").in(bindMarker());
              SchemaBuilder.alterTable("f").dropColumn("v"); // HIT alter-column f
            } }""",
        "Other.java": "class Other { void f() { jooq.countAll(); truncate(name); } }",
    },
    "gocqlx": {
        "a.go": """import "github.com/scylladb/gocqlx/v2/qb"
            var a = qb.Select("a").CountAll() // HIT aggregate a
            var b = qb.Delete("b").Where(qb.In("k")) // HIT in-write b"""
    },
    "cqlengine": {
        "models.py": """from cassandra.cqlengine import columns
class PageView(Model):
    url = columns.Text(index=True)  # HIT secondary-index unresolved""",
        "views.py": """n = PageView.objects.filter(url=u).count()  # HIT aggregate page_view
m = Other.objects.count()""",
    },
    "linq": {"A.cs": "using Cassandra.Data.Linq;\nvar n = users.Count().Execute(); // HIT aggregate unresolved"},
    "ecto": {
        "repo.ex": "use Ecto.Repo, otp_app: :app, adapter: Exandra",
        "a.ex": "Repo.aggregate(query, :count) # HIT aggregate unresolved",
    },
    "liquibase": {
        "log.xml": """<databaseChangeLog xmlns="http://www.liquibase.org/xml/ns/dbchangelog"><changeSet id="1">
              <createIndex tableName="a" indexName="i"><column name="v"/></createIndex> <!-- HIT secondary-index a -->
              <dropColumn tableName="b" columnName="v"/> <!-- HIT alter-column b -->
              <!-- <dropColumn tableName="commented" columnName="v"/> -->
              <sql endDelimiter="/">
                DROP TABLE c
                /
                TRUNCATE d -- HIT truncate d
                /
              </sql></changeSet>
              <changeSet id="2" dbms="postgresql"><dropColumn tableName="e" columnName="v"/></changeSet>
            </databaseChangeLog>""",
        "log.yaml": """databaseChangeLog:
  - changeSet:
      changes:
        - renameColumn: {tableName: f, oldColumnName: a, newColumnName: b} # HIT alter-column f
        - sql:
            sql: |
              TRUNCATE g; -- HIT truncate g""",
        "postgres/log.xml": '<databaseChangeLog><dropColumn tableName="h" columnName="v"/></databaseChangeLog>',
        "cassandra.sql": """--liquibase formatted sql
--changeset ann:1 endDelimiter:GO
TRUNCATE i -- HIT truncate i
GO""",
    },
}


@pytest.mark.parametrize("project", PROJECTS)
def test_refused_calls_are_found_on_their_lines(audited, project):
    expected = {
        (name, number, rule, table)
        for name, text in PROJECTS[project].items()
        for number, line in enumerate(text.split("\n"), 1)
        for rule, table in re.findall(r"HIT (\S+) (\S+)", line)
    }
    findings = audited(PROJECTS[project]).findings
    assert {
        (each.file, each.line, each.rule, each.object) for each in findings if each.severity == "blocker"
    } == expected


def test_a_file_that_uses_a_builder_is_named_as_unchecked(audited):
    assert [each.file for each in audited(PROJECTS["builder"]).findings if each.rule == "unchecked-string"] == [
        "Dao.java"
    ]


@pytest.mark.parametrize("name", ["log.xml", "log.yaml"])
def test_a_changelog_that_is_cut_anywhere_is_read_or_named(audited, name):
    text = PROJECTS["liquibase"][name]
    for end in range(30, len(text), 23):
        assert all(each.line <= text.count("\n", 0, end) + 1 for each in audited({name: text[:end]}).findings)
