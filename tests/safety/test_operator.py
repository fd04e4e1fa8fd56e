"""An operator who makes mistakes, and an application that writes to whichever side is live.

Each seed gives one sequence of steps. `OPERATOR_SEQUENCES=1000` runs that many in place of the usual few.
"""

import json
import os
import re
import shlex
import signal
import time
from contextlib import suppress
from itertools import count
from random import Random

import pytest

TABLES = "a", "b"
FOLDERS = "migration", "migration", "migration", "elsewhere"
FILTERED = 100  # the key of a row that one of the edited playbooks leaves out, and that the application never writes
STEPS = 7
FORWARD = [
    "copy",
    "run",
    "sync --once",
    "sync --once",
    "sync --once --yes",
    "verify --repair",
    "verify --repair --delete-extra",
    "verify --repair --delete-extra --yes",
    "reset --yes",
    "cutover",
    "cutover",
    "cutover --unchecked",
]
BACKWARD = [
    "sync --reverse --once",
    "sync --reverse --once",
    "sync --reverse --once --yes",
    "verify --reverse --repair --delete-extra",
    "verify --reverse --repair --delete-extra --yes",
    "cutover --reverse",
    "cutover --reverse",
    "cutover --undo",
    "cutover --reverse --undo",
]
EDITS = [
    {},
    {"b": {"skip": True}},
    {"a": {"transforms": [{"filter": {"where": f"k < {FILTERED}"}}]}},
]
ADVICE = re.compile(r"`((?:copy|create|sync|verify|cutover|reset|undo)\b[^`]*)`")


class Operator:
    def __init__(self, trip, seed, wrong_cluster, rehearsed):
        self.trip, self.random, self.wrong_cluster, self.rehearsed = trip, Random(seed), wrong_cluster, rehearsed
        self.values = count(1000)
        self.live = dict.fromkeys(TABLES, trip.source)
        self.expected = {}  # what the application has been told that the live side holds
        self.only_copy = {}  # the rows of the other side, while they are all that is left of a truncated table
        self.filled = set()  # tables that have a copy from the right cluster
        self.advice, self.log = [], []

    def read(self, node, table):
        return {row.k: (row.v, row.w) for row in self.trip.on(node, f"SELECT * FROM ks.{table}")}

    def other(self, table):
        return self.trip.backend if self.live[table] is self.trip.source else self.trip.source

    def sides(self):
        nodes = self.trip.source, self.trip.backend
        return {(node, table): self.read(node, table) for node in nodes for table in TABLES}

    def begin(self):
        for table in TABLES:
            self.trip.given(f"CREATE TABLE ks.{table} (k int PRIMARY KEY, v int, w int)")
            self.trip.fill(f"INSERT INTO ks.{table} (k, v, w) VALUES (?, 0, 0)", [(k,) for k in (*range(5), FILTERED)])
            self.expected[table] = self.read(self.trip.source, table)
        self.trip.playbook(steps=["create", "copy"], workers=1, tables=self.random.choice([{}, {}, EDITS[2]]))
        self.trip("run")
        self.filled = set(TABLES)
        if self.random.random() < 0.5:
            self.run("cutover", "migration", self.random.choice([[], [], ["--table", "a"]]))

    def step(self):
        if self.random.random() < 0.6:
            self.write()
        mistake = self.random.random()
        if mistake < 0.1:
            self.truncate()
        elif mistake < 0.2:
            self.log.append(edit := self.random.choice(EDITS))
            self.trip.playbook(tables=edit)
        if self.advice and self.random.random() < 0.6:
            command, folder = self.random.choice(self.advice)
            return self.run(command, folder, [])
        table = self.random.choice(TABLES)
        fitting, unfitting = (FORWARD, BACKWARD) if self.live[table] is self.trip.source else (BACKWARD, FORWARD)
        command = self.random.choice(fitting if self.random.random() < 0.7 else unfitting)
        flags = ["--table", table] if self.random.random() < 0.4 else []
        if self.random.random() < 0.1 and table in self.filled and not command.startswith("reset"):
            return self.from_wrong_cluster(command, table)
        return self.run(command, self.random.choice(FOLDERS), flags, kill=self.random.random() < 0.15)

    def write(self):
        for table in self.random.sample(TABLES, self.random.randint(1, 2)):
            rows = self.expected[table]
            for k in self.random.sample(range(8), 2):
                value, kind = next(self.values), self.random.choice(["insert", "update", "delete"])
                if kind == "delete":
                    cql = f"DELETE FROM ks.{table} WHERE k = {k}"
                    rows.pop(k, None)
                elif kind == "update" and k in rows:
                    cql, rows[k] = f"UPDATE ks.{table} SET v = {value} WHERE k = {k}", (value, rows[k][1])
                else:
                    cql, rows[k] = f"INSERT INTO ks.{table} (k, v, w) VALUES ({k}, {value}, {value})", (value, value)
                self.log.append(cql)
                self.trip.on(self.live[table], cql)

    def truncate(self):
        table = self.random.choice(TABLES)
        if self.live[table] is self.trip.source or not self.rehearsed:  # the service has no TRUNCATE
            self.log.append(f"TRUNCATE {table}")
            self.trip.on(self.live[table], f"TRUNCATE ks.{table}")
            self.expected[table], self.only_copy[table] = {}, self.read(self.other(table), table)

    def command(self, words, folder, *, kill=False):
        self.log.append(f"{' '.join(words)} --dir {folder}{' (killed)' * kill}")
        running = self.trip.start(*words, "--dir", folder)
        if kill:
            time.sleep(self.random.uniform(0.2, 1.5))
            if running.process.poll() is None:
                with suppress(ProcessLookupError):  # it has ended just now
                    running.signal(signal.SIGKILL, group=True)
        result = running.wait()
        self.log.append(f"  exit {result.code}: {result.stdout[:1500]}")
        assert result.code in (0, 1, 2, -signal.SIGKILL), result.stderr
        return result

    def from_wrong_cluster(self, command, table):
        self.wrong_cluster.session.execute(
            f"CREATE KEYSPACE IF NOT EXISTS {self.trip.keyspace} "
            "WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"
        )
        for name in TABLES:
            self.trip.on(self.wrong_cluster, f"CREATE TABLE IF NOT EXISTS ks.{name} (k int PRIMARY KEY, v int, w int)")
        self.trip.on(self.wrong_cluster, f"INSERT INTO ks.{table} (k, v, w) VALUES (0, -1, -1)")
        before, words = self.sides(), [*command.split(), "--table", table, "--source", self.wrong_cluster.url]
        self.command(words, self.random.choice(FOLDERS))
        assert self.sides() == before and self.read(self.wrong_cluster, table) == {0: (-1, -1)}

    def run(self, command, folder, flags, *, kill=False):
        words = [*shlex.split(command), *flags]
        if words[0] == "sync" and "--once" not in words:
            words.append("--once")
        before, cut_over = self.sides(), self.cut_over_in(folder) if kill and words[0] == "cutover" else set()
        result = self.command(words, folder, kill=kill and words[0] != "reset")
        self.advice = [(each, folder) for each in ADVICE.findall(result.stdout)]
        if words[0] == "reset":
            self.filled.clear()
        if words[0] == "cutover":
            self.follow_record(words, folder, result, cut_over)
        elif "--yes" in words:
            self.try_undo(words, folder, before, result)
        self.check()

    def follow_record(self, words, folder, result, cut_over_before):
        """The application moves when it is told to. After a kill, the operator asks `status`."""
        to_source = ("--reverse" in words) != ("--undo" in words)
        if result.code == 0:
            names = result.json.get("changed_tables") or [each["name"] for each in result.json.get("tables", ())]
        elif result.code < 0:
            now = self.cut_over_in(folder)
            names = cut_over_before - now if to_source else now - cut_over_before
        else:
            names = []
        for table in (name.partition(".")[2] for name in names):
            self.live[table] = self.trip.source if to_source else self.trip.backend
            rows, acknowledged = self.read(self.live[table], table), self.expected[table]
            if not {"--undo", "--unchecked"} & set(words):
                assert without_filtered(rows) == without_filtered(acknowledged), "a go over sides that differ"
            self.expected[table] = rows
            self.only_copy.pop(table, None)

    def cut_over_in(self, folder):
        status = self.trip.cli("status", "--json", "--dir", folder).json
        return {each["name"] for each in status.get("tables", ()) if each["state"] == "cut over"}

    def try_undo(self, words, folder, before, result):
        """Whatever --yes removed or replaced, `undo` brings back. Then the operator may well do it again."""
        after = self.sides()
        removed = {side: dict(before[side].items() - after[side].items()) for side in before}
        if any(removed.values()):
            undone = self.command(["undo", "--yes"], folder)
            assert undone.code == 0
            now = self.sides()
            assert all(removed[side].items() <= now[side].items() for side in before), "undo left rows out"
            if self.random.random() < 0.5:
                self.command(words, folder)
                self.expected = {table: self.read(self.live[table], table) for table in TABLES}
        if result.code in (0, 1, -signal.SIGKILL):
            self.only_copy.clear()

    def check(self):
        for table in TABLES:
            assert self.read(self.live[table], table) == self.expected[table], f"the live side of {table} has changed"
        for table, rows in self.only_copy.items():
            for key in self.expected[table]:  # written again since the truncation, so the new row may replace the old
                rows.pop(key, None)
            assert rows.items() <= self.read(self.other(table), table).items(), f"a truncation of {table} was repeated"


def without_filtered(rows):
    return {k: row for k, row in rows.items() if k != FILTERED}


@pytest.mark.parametrize("seed", range(int(os.environ.get("OPERATOR_SEQUENCES", 3))))
def test_no_sequence_of_mistakes_loses_a_write(trip, rehearse, source41, seed):
    if rehearsed := seed % 4 == 0:
        trip.playbook(target=rehearse(peers=1).url)
    operator = Operator(trip, seed, source41, rehearsed)
    try:
        operator.begin()
        for _ in range(STEPS):
            operator.step()
    finally:
        print("\n".join(each if isinstance(each, str) else json.dumps(each) for each in operator.log))
