"""Points boto3 at a rehearsal target's streams."""

from migrate.rehearsal.streams.server import URL_VARIABLE


def use_streams(monkeypatch, rehearsal):
    monkeypatch.setenv(URL_VARIABLE, rehearsal.env[URL_VARIABLE])
    return rehearsal
