import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from migrate.config.changes import IGNORED_BY_RESUME
from migrate.config.hooks import Hook
from migrate.config.playbook import load_playbook
from migrate.errors import InputError
from migrate.monitoring.hook_command import run_hook
from migrate.monitoring.running_hook import end_leftover_hook


@pytest.fixture
def playbook(tmp_path):
    def load(text):
        path = tmp_path / "shop.yaml"
        path.write_text(f"source: cassandra://127.0.0.1\nkeyspace: shop\n{text}\n")
        return load_playbook(path)

    return load


def test_a_hook_runs_beside_the_playbook_without_the_secrets(playbook, tmp_path, monkeypatch):
    for name, value in {
        "KEYSPACES_MIGRATE_SOURCE_PASSWORD": "planted-password",
        "A_COPY": "user:planted-password",
        "AWS_SESSION_TOKEN": "planted-token",
        "MY_SALT": "planted-salt",
        "CHANNEL": "$(touch ran)",
    }.items():
        monkeypatch.setenv(name, value)
    loaded = playbook(
        "target_keyspace: ${MY_SALT}\n"
        'hooks:\n  freeze: env > seen; echo "${KEYSPACES_MIGRATE_HOOK} ${KEYSPACES_MIGRATE_KEYSPACE} ${CHANNEL}" > said'
    )
    assert run_hook(loaded, Hook.FREEZE, 60) is None
    assert (tmp_path / "said").read_text() == "freeze shop $(touch ran)\n"
    assert "planted" not in (tmp_path / "seen").read_text()


def test_a_hook_that_fails_or_hangs_is_described(playbook):
    loaded = playbook("hooks: {freeze: exit 7, switch: sleep 600}")
    assert "exit code 7" in run_hook(loaded, Hook.FREEZE, 60)
    assert "was killed" in run_hook(loaded, Hook.SWITCH, 0.05)
    assert run_hook(loaded, Hook.UNFREEZE, 60) is None


def test_hooks_do_not_restart_a_run(playbook):
    settings = [playbook(text).settings_except(IGNORED_BY_RESUME) for text in ("", "hooks: {ready: ./tell}")]
    assert settings[0] == settings[1]


@pytest.mark.parametrize("text", ["hooks: {redy: ./tell}", "hooks: {ready: ' '}", "hooks: {ready: [a, b]}"])
def test_a_mistake_is_named_with_its_line(playbook, text):
    with pytest.raises(InputError, match=r"shop\.yaml:3: hooks\.re"):
        playbook(text)


@pytest.mark.parametrize(("hook", "seconds"), [(Hook.FREEZE, 60), (Hook.SWITCH, 0.5)])
def test_the_next_command_kills_a_leftover_freeze_and_waits_for_any_other_hook(playbook, tmp_path, hook, seconds):
    loaded, path = playbook(f"hooks: {{{hook}: 'sleep {seconds}; touch done; sleep 2 &'}}"), tmp_path / "hook"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_hook, loaded, hook, 120, noted_in=path)
        while not (running.done() or (path.exists() and path.read_text())):
            time.sleep(0.01)
        end_leftover_hook(path, lambda _: None)
        assert (tmp_path / "done").exists() == (hook is Hook.SWITCH)
        assert running.result() == (None if hook is Hook.SWITCH else "The freeze hook was ended by signal 9.")
