"""Removes passwords and AWS secrets from text that we did not write, such as the errors of libraries and servers."""

import json
import os

_VARIABLES = (
    "KEYSPACES_MIGRATE_SOURCE_PASSWORD",
    "KEYSPACES_MIGRATE_TARGET_PASSWORD",
    *(f"KEYSPACES_MIGRATE_{role}_{kind}_PASSWORD" for role in ("SOURCE", "TARGET") for kind in ("CA", "KEY")),
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
)
_DEFAULT_PASSWORD = "cassandra"  # no secret, and part of too many names and paths to hide
SHORTEST_SECRET = 4  # anything shorter turns up in every message by chance

_remembered: set[str] = set()


def remember_secrets(*secrets: str | None) -> None:
    """Register secrets that are not in the environment because they came from a file, a prompt or a provider."""
    _remembered.update(filter(None, secrets))


def without_secrets(text: str) -> str:
    """Return `text` with every known password and AWS secret replaced by "[hidden]"."""
    secrets = {each.strip() for each in (*_remembered, *(os.environ.get(name, "") for name in _VARIABLES))}
    for secret in sorted(secrets - {_DEFAULT_PASSWORD}, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = replace_secret(text, secret, "[hidden]")
    return text


def replace_secret(text: str, secret: str, substitute: str) -> str:
    """Replace one secret in `text`, including where Python, JSON or CQL has escaped it."""
    in_python = repr(secret)[1:-1], repr(secret.encode(errors="replace"))[2:-1]
    in_json = json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]
    for form in dict.fromkeys((secret, *in_python, *in_json, secret.replace("'", "''"))):
        text = text.replace(form, substitute)
    return text
