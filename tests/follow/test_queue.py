"""The queue of changed keys, under any order of changes, failures, moves to disk and restarts."""

from random import Random

import pytest

from migrate.follow import queue as module
from migrate.follow.queue import Cause, ChangeQueue

KEYS = [bytes([n]) for n in range(5)]


class Model:
    """Each key has a version on each side. A write carries over the version that its round read."""

    def __init__(self, random):
        self.random, self.queue, self.on_disk = random, ChangeQueue(), []
        self.source, self.target, self.checked = (dict.fromkeys(KEYS, 0) for _ in range(3))
        self.read = self.checking = None

    def change(self):
        self.source[key := self.random.choice(KEYS)] += 1
        self.queue.add_writes([key], self.random.choice([Cause.CHANGED, Cause.DELETED]))

    def write(self, fails=0.3, comes_early=0.3):
        """A read can come before the replica has applied the write that it logged."""
        if self.read is None:
            self.read = {key: self.source[key] - self.chance(comes_early) for key in self.queue.take_writes()}
            return
        done = not self.chance(fails)
        self.target |= {key: version for key, version in self.read.items() if done or self.chance(0.5)}
        self.queue.end_writes(done=done)
        self.read = None

    def check(self, fails=0.3):
        if self.checking is None:
            self.checking = {key: (self.source[key], self.target[key]) for key in self.queue.begin_checks(3)}
            return
        if done := not self.chance(fails):
            for key, (ours, theirs) in self.checking.items():
                if self.queue.changed_again([key]):
                    continue
                if ours == theirs:
                    self.queue.found_equal([key])
                    self.checked[key] = ours
                else:
                    self.queue.found_different(key, "the row")
        self.queue.end_checks(done=done)
        self.checking = None

    def move_to_disk(self):
        self.on_disk.append(self.queue.take_waiting())

    def load(self):
        if self.on_disk:
            self.queue.add_entries(*self.on_disk.pop(0))

    def restart(self):
        entries, self.queue = list(self.queue.entries()), ChangeQueue()
        self.queue.add_entries(entries, 0)
        self.read = self.checking = None

    def chance(self, share):
        return self.random.random() < share

    @property
    def is_idle(self):
        return not (self.queue.writes or self.queue.checks or self.queue.unresolved or self.on_disk)


@pytest.mark.parametrize("seed", range(4))
def test_a_queue_is_empty_only_when_each_last_change_was_written_and_read_back(monkeypatch, seed):
    monkeypatch.setattr(module, "CHECK_AFTER_SECONDS", 0)
    random = Random(seed)
    for _ in range(100):
        model = Model(random)
        steps = [model.change, model.write, model.check, model.move_to_disk, model.load, model.restart]
        for step in random.choices(steps, [3, 8, 8, 1, 2, 1], k=80):
            step()
            assert not model.is_idle or model.source == model.target == model.checked
        for _ in range(50):
            model.load()
            model.write(fails=0, comes_early=0)
            model.check(fails=0)
        assert model.is_idle and model.source == model.target == model.checked
