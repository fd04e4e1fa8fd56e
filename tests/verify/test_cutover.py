"""What `--accept-rejected` excuses: rows that were rejected and have not changed since, and nothing else."""


def test_only_rows_that_are_still_as_they_were_rejected_are_excused(trip, rehearse):
    trip.given("CREATE TABLE ks.t (k text, c int, s int STATIC, v blob, PRIMARY KEY (k, c))")
    insert, big = "INSERT INTO ks.t (k, c, s, v) VALUES (?, 0, 1, ?)", bytes(2**20)
    trip.fill(insert, [("k" * 3000, b""), ("grows", b""), ("shrinks", big), ("plain", b"")])
    trip.playbook(target=rehearse().url)
    trip.migrate(code=1)

    def obstacles(*flags):
        return trip("cutover", *flags, code=1)["obstacles"]

    trip.on(trip.backend, "UPDATE ks.t SET v = 0x01 WHERE k = 'plain' AND c = 0")
    trip.fill(insert, [("shrinks", b"")])
    (obstacle,) = obstacles("--accept-rejected")
    assert "has 2 differences" in obstacle

    trip.on(trip.backend, "UPDATE ks.t SET v = 0x WHERE k = 'plain' AND c = 0")
    trip.fill(insert, [("grows", big)])
    trip("sync", "--once", code=1)
    (obstacle,) = obstacles()
    assert "has 2 rejected rows" in obstacle
    assert trip("cutover", "--accept-rejected")["go"]
