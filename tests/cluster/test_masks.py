import json
from urllib.parse import quote

import pytest
from cassandra.auth import PlainTextAuthProvider

from migrate.cluster.inventory import inventory
from migrate.cluster.masks import mask_problems
from migrate.config.playbook import load_playbook
from migrate.plan.planner import plan_tables
from migrate.rehearsal.local import NodeSpec, local_nodes
from tests.support.nodes import driver_session, started
from tests.support.sessions import connect

PASSWORD = "open-sesame"
ROLES = {
    "reader": [],
    "filterer": ["GRANT SELECT_MASKED ON KEYSPACE shop TO filterer"],
    "elsewhere": ["GRANT UNMASK ON shop.plain TO elsewhere"],
    "late": [],
    "Ann Lee": ["GRANT UNMASK ON shop.people TO 'Ann Lee'"],
    "everywhere": ["GRANT UNMASK ON ALL KEYSPACES TO everywhere"],
    "heir": ["GRANT everywhere TO heir"],
    "deputy": ["GRANT cassandra TO deputy"],
}
SHOP = [
    "CREATE KEYSPACE shop WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}",
    "CREATE TABLE shop.people (k int PRIMARY KEY, name text MASKED WITH DEFAULT, age int)",
    "CREATE TABLE shop.plain (k int PRIMARY KEY, v text)",
    "INSERT INTO shop.people (k, name, age) VALUES (1, 'secret', 30)",
]


def logged_in(node, user, password=PASSWORD):
    return driver_session(node, auth_provider=PlainTextAuthProvider(user, password))


def create_role(session, name):
    session.execute("CREATE ROLE %s WITH LOGIN = true AND PASSWORD = %s", [name, PASSWORD])


@pytest.fixture(scope="module")
def nodes():
    specs = (
        NodeSpec(password=True, yaml={"permissions_validity": "1h"}),
        NodeSpec(password=True, yaml={"authorizer": "AllowAllAuthorizer"}),
    )
    with started(local_nodes(*specs)) as (secured, trusting):
        for node in (secured, trusting):
            with logged_in(node, "cassandra", "cassandra") as admin:
                for statement in SHOP:
                    admin.execute(statement)
                for name, grants in ROLES.items() if node is secured else [("reader", [])]:
                    create_role(admin, name)
                    if node is secured:
                        admin.execute("GRANT SELECT ON KEYSPACE shop TO %s", [name])
                    for grant in grants:
                        admin.execute(grant)
        yield secured, trusting


def url(node, user):
    return f"cassandra://{quote(user)}@{node.host}:{node.port}"


def problems(node, user, password=PASSWORD, keyspace="shop", **keys):
    with connect(url(node, user), password) as session:
        playbook = load_playbook(None, source=url(node, user), keyspace=keyspace, **keys)
        return list(mask_problems(session, plan_tables(playbook, inventory(session, keyspace).keyspaces[keyspace])))


def sees_values(node, user, password=PASSWORD):
    with logged_in(node, user, password) as session:
        return session.execute("SELECT name FROM shop.people").one().name == "secret"


@pytest.mark.parametrize(
    ("user", "sees"),
    [
        *((user, False) for user in ("reader", "filterer", "elsewhere")),
        *((user, True) for user in ("Ann Lee", "everywhere", "heir", "deputy", "cassandra")),
    ],
)
def test_a_login_is_refused_exactly_when_it_reads_masks(nodes, user, sees):
    password = "cassandra" if user == "cassandra" else PASSWORD
    assert sees_values(nodes[0], user, password) is sees
    assert len(problems(nodes[0], user, password)) == (not sees)


def test_a_grant_that_the_node_has_not_noticed_yet(nodes):
    assert not sees_values(nodes[0], "late")
    with logged_in(nodes[0], "cassandra", "cassandra") as admin:
        admin.execute("GRANT UNMASK ON shop.people TO late")
    assert not sees_values(nodes[0], "late")
    assert len(problems(nodes[0], "late")) == 1


def test_clusters_without_authorization(nodes, source, keyspace):
    assert sees_values(nodes[1], "reader")
    assert problems(nodes[1], "reader") == []
    source.session.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, name text MASKED WITH DEFAULT)")
    assert problems(source, "unneeded", keyspace=keyspace) == []


@pytest.mark.parametrize(
    ("people", "count"),
    [
        ({"skip": True}, 0),
        ({"transforms": [{"drop": {"columns": ["name"]}}]}, 0),
        ({"transforms": [{"drop": {"columns": ["age"]}}]}, 1),
        ({"transforms": [{"rename": {"columns": {"name": "label"}}}]}, 1),
    ],
)
def test_only_columns_that_move_matter(nodes, people, count):
    assert len(problems(nodes[0], "reader", tables={"people": people})) == count


def test_every_command_that_reads_rows_refuses(cli, nodes, target, keyspace_name):
    keys = {
        "source": url(nodes[0], "reader"),
        "target": target.url,
        "keyspace": "shop",
        "target_keyspace": keyspace_name,
    }
    (cli.folder / "shop.yaml").write_text(json.dumps(keys))
    env, remedy = {"KEYSPACES_MIGRATE_SOURCE_PASSWORD": PASSWORD}, "GRANT UNMASK ON shop.people TO 'reader'"
    for command in ("copy", "verify", "sync", "sample"):
        result = cli(command, "shop.yaml", env=env)
        assert (result.code, remedy in result.stderr.replace('"', "")) == (2, True), result.stderr
    result = cli("check", "shop.yaml", "--json", env=env)
    (failed,) = [each for each in result.json["checks"] if each["status"] == "failed"]
    assert (result.code, failed["name"], remedy in failed["detail"].replace('"', "")) == (1, "masks", True)


def test_an_audit_that_may_not_list_prepared_statements_is_not_clean(cli, nodes):
    command = ["audit", "--source", url(nodes[0], "filterer"), "--keyspace", "shop", "--json"]
    env = {"KEYSPACES_MIGRATE_SOURCE_PASSWORD": PASSWORD}
    result = cli(*command, env=env)
    (error,) = result.json["errors"]
    assert (result.code, "No CQL" in result.stdout) == (3, False)
    with logged_in(nodes[0], "cassandra", "cassandra") as admin:
        # This node caches permissions for an hour, so the advice is followed for a role that has not asked yet.
        admin.execute(error.split("`")[1].replace("filterer", "elsewhere"))
    command[2] = url(nodes[0], "elsewhere")
    assert cli(*command, env=env).json["errors"] == []
