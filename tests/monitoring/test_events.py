from migrate.config.playbook import load_playbook
from migrate.steps.context import Migration


def listening(tmp_path):
    lines, events = [], []
    playbook = load_playbook(None, source="cassandra://127.0.0.1", keyspace="shop")
    migration = Migration(playbook, tmp_path, notify=lines.append)
    migration.events.listeners.append(events.append)
    return migration, lines, events


def test_a_condition_is_announced_only_when_it_changes(tmp_path):
    migration, _, events = listening(tmp_path)
    stream = migration.events
    for _ in range(2):
        stream.started("follow")
        stream.recovered("node")
    for _ in range(2):
        stream.stalled("node", "A node is down.")
        stream.stalled("schema", "A column has changed.", table="shop.orders")
    stream.recovered("node")
    assert stream.stalls == {("schema", "shop.orders")}
    for _ in range(2):
        stream.set_gauges(ready=True, gaps=0)
        stream.ready("Ready.")
    stream.set_gauges(ready=False)
    stream.ready("Ready.")
    assert [event.kind for event in events] == ["started", "stalled", "stalled", "recovered", "ready", "ready"]
    assert stream.gauges == {"ready": True, "gaps": 0}


def test_the_terminal_gets_the_detail_and_nothing_gets_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("KEYSPACES_MIGRATE_SOURCE_PASSWORD", "planted-password")
    migration, lines, events = listening(tmp_path)
    migration.for_tables(("orders",), Migration).events.notice("Tried planted-password.", detail="At id = 7.")
    migration.notify("The row with id = 8 was left.")
    assert lines == ["Tried [hidden]. At id = 7.", "The row with id = 8 was left."]
    assert [event.message for event in events] == ["Tried [hidden]."]
