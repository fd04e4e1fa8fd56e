"""Rows that have waited an hour are read again. Workers run as threads here, so that the hour can be shortened."""

import asyncio
import socket
import threading
import time
from contextlib import contextmanager

from migrate.config.playbook import load_playbook
from migrate.engines import engine, local
from migrate.load import send
from migrate.state import live
from migrate.state.journal import state_folder
from migrate.steps.context import Migration
from migrate.steps.copy import copy


@contextmanager
def one_thread(count, modules):
    ours, theirs = socket.socketpair()
    thread = threading.Thread(target=asyncio.run, args=[local.serve(theirs)])
    thread.start()
    with ours:
        yield [ours]
    thread.join()


def test_a_page_that_outwaits_a_pause_is_read_again(trip, monkeypatch):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int)")
    keys = [(k,) for k in range(60)]
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, 1)", keys)
    trip.playbook(mode="dual_writes", write_units=8)
    trip("create")
    monkeypatch.setattr(engine, "local_workers", one_thread)
    monkeypatch.setattr(send, "_STALE_SECONDS", 5)
    folder = state_folder(trip.directory, trip.keyspace)

    def pause_within_the_second_page():
        while trip.count(trip.backend, "t") <= 8:
            time.sleep(0.05)
        live.publish(folder, live.Control(paused=True))
        trip.fill("UPDATE ks.t SET v = 2 WHERE k = ?", keys)
        time.sleep(6)
        live.publish(folder, live.Control(write_units=1000))

    threading.Thread(target=pause_within_the_second_page, daemon=True).start()
    with Migration(load_playbook(trip.cli.folder / "trip.yaml"), trip.directory) as migration:
        assert copy(migration).tables[0].tally.counts["written"] == 60
    assert sorted(v for _, v in trip.on(trip.backend, "SELECT * FROM ks.t")) == [1] * 8 + [2] * 52
