import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from cassandra_sigv4 import auth

from migrate.cluster import sigv4
from migrate.cluster.login import Login
from migrate.config.endpoint import Endpoint
from migrate.errors import IncompleteError, InputError

CHALLENGE = b"nonce=0123456789abcdef0123456789abcdef"


def answer(query=""):
    authenticator = Login(Endpoint.parse(f"keyspaces://localhost?region=eu-west-1{query}")).authenticator()
    assert authenticator.initial_response() == b"SigV4\0\0"
    return dict(pair.split("=") for pair in authenticator.evaluate_challenge(CHALLENGE).decode().split(","))


def set_clock(monkeypatch, *microseconds):
    moments = iter(datetime(2026, 1, 2, 3, 4, 5, each) for each in microseconds)
    monkeypatch.setattr(auth, "datetime", SimpleNamespace(utcnow=lambda: next(moments)))


@pytest.fixture
def aws_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr(sigv4, "_renewing", {})
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


def test_the_known_signature(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    set_clock(monkeypatch, 678_000)
    assert answer() == {
        "signature": "7eb44592b57b897aa9fc3c3641f4bdc046c4cda660a7cbb14f814a7dbfd096f1",
        "access_key": "AKIDEXAMPLE",
        "amzdate": "2026-01-02T03:04:05.678Z",
    }


def test_a_timestamp_that_rounds_up_is_signed_again(monkeypatch):
    set_clock(monkeypatch, 999_600, 100)
    assert answer()["amzdate"] == "2026-01-02T03:04:05.000Z"


def test_each_login_reads_a_rewritten_credentials_file(aws_folder):
    for key in ("FIRST", "SECOND"):
        (aws_folder / "credentials").write_text(f"[prod]\naws_access_key_id={key}\naws_secret_access_key=s\n")
        assert answer("&profile=prod")["access_key"] == key


def test_expiring_credentials_are_renewed_and_a_failure_shows_no_secret(aws_folder):
    issued = aws_folder / "issued.json"
    (aws_folder / "config").write_text(f"[default]\ncredential_process = sh -c 'cat {issued} || exit 1'\n")
    soon = (datetime.now(UTC) + timedelta(seconds=30)).isoformat()
    for number in "12":
        keys = {"AccessKeyId": f"KEY{number}", "SecretAccessKey": "hunter", "SessionToken": f"token{number}"}
        issued.write_text(json.dumps({"Version": 1, "Expiration": soon, **keys}))
        signed = answer()
        assert (signed["access_key"], signed["session_token"]) == (f"KEY{number}", f"token{number}")

    issued.write_text('{"Version": "hunter"}')
    with pytest.raises(IncompleteError, match="Could not get or renew AWS credentials") as caught:
        answer()
    assert "hunter" not in str(caught.value)


def test_without_credentials(aws_folder):
    with pytest.raises(IncompleteError, match="No AWS credentials were found"):
        answer()
    with pytest.raises(InputError, match=r"profile \(prod\) could not be found"):
        answer("&profile=prod")
