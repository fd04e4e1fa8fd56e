from migrate.cluster.login import Login
from migrate.cluster.session import Session
from migrate.config.endpoint import Endpoint
from migrate.rehearsal.demo_data import seed


def test_the_shop_holds_what_seed_says_and_is_the_same_each_time(source, keyspace_name):
    first, second = f"{keyspace_name}_a", f"{keyspace_name}_b"
    with Session(Login(Endpoint.parse(source.url)), "source") as session:
        seeded = seed(session, first, rows=2100)
        seed(session, second, rows=2100)

    def select(what, table, keyspace=first):
        return list(source.session.execute(f"SELECT {what} FROM {keyspace}.{table}"))

    assert sum(each.rows for each in seeded.values()) == 2100
    for table, each in seeded.items():
        rows = select("*", table)
        assert len(rows) == each.rows
        assert sum(len(getattr(row, "manual", None) or b"") > 2**20 for row in rows) == each.oversized
        assert rows == select("*", table, second)
    assert sum(each.oversized for each in seeded.values()) == 1
    assert all(ttl > 600_000 for (ttl,) in select("ttl(device)", "sessions"))
    expiries = {(email is None, voucher is None) for email, voucher in select("ttl(email), ttl(voucher)", "customers")}
    assert expiries == {(True, True), (True, False)}
