"""A first playbook for a keyspace."""

import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from migrate.config.endpoint import Endpoint
from migrate.config.playbook import VERSION
from migrate.cql.ddl import comment
from migrate.cql.schema import PLACEHOLDER_KEYSPACE, Keyspace, Table
from migrate.keyspaces.nearest import nearest_name
from migrate.keyspaces.rules import Finding
from migrate.keyspaces.rules.fixes import yaml_text

_HEADER = "# Written by `keyspaces-migrate assess`, which replaces this file only until you edit it. Checksum: {:08x}\n"
_TABLE_ENTRY = re.compile(r"^tables:\n  .*\n((?:    .*\n?)+)", re.MULTILINE)
_TRANSFORMS = "    transforms:"


def starter_playbook(
    keyspace: Keyspace,
    findings: Mapping[str | None, list[Finding]],
    source: Endpoint | None,
    target: Endpoint | None,
    workload: Path | None,
) -> str:
    """`findings` are by table. Remedies that leave data behind are in comments, for a person to choose."""
    lines = [
        f"version: {VERSION}",
        f"source: {yaml_text(str(source))}" if source else "# source: cassandra://reader@host    # or give --source",
        f"target: {yaml_text(str(target))}" if target else "# target: keyspaces://us-east-2      # or give --target",
        f"keyspace: {yaml_text(keyspace.name)}",
    ]
    if keyspace.name == PLACEHOLDER_KEYSPACE:
        lines[-1] += "    # the files name none: put its real name here, or give --keyspace"
    if (name := nearest_name(keyspace.name)) != keyspace.name:
        lines.append(f"target_keyspace: {yaml_text(name)}")
    if workload:
        lines.append(f"workload: {yaml_text(str(workload.absolute()))}")
    lines += [
        "mode: freeze    # or dual_writes, or age_out",
        "steps: [assess, create, copy, verify]",
        "# write_units: 20000    # a second over all tables; by default, what the target takes",
    ]
    entries = [line for table in keyspace.tables.values() for line in _entry(table, findings.get(table.full_name, []))]
    if entries:
        lines += ["tables:    # those not named here are copied as they are", *entries]
    body = "\n".join(lines) + "\n"
    return _HEADER.format(zlib.crc32(body.encode())) + body


def is_unedited(content: bytes) -> bool:
    header, newline, body = content.partition(b"\n")
    return header + newline == _HEADER.format(zlib.crc32(body)).encode()


def _entry(table: Table, findings: list[Finding]) -> Iterator[str]:
    """YAML allows a key once, so the transforms of all the remedies share one list."""
    remedies = [each for each in findings if each.rule != "invalid-name" and _TABLE_ENTRY.search(each.fix)]
    chosen = []
    if (name := nearest_name(table.name)) != table.name:
        chosen = [_TRANSFORMS, f"      - rename: {{table: {yaml_text(name)}}}"]
    if chosen or remedies:
        yield f"  {yaml_text(table.name)}:"
    yield from (comment(f"{each.rule}: {each.message}", "    #") for each in remedies)
    yield from chosen
    offered = dict.fromkeys(
        line for each in remedies for setting in _TABLE_ENTRY.findall(each.fix) for line in setting.splitlines()
    )
    for line in sorted(offered, key=lambda line: not line.startswith((_TRANSFORMS, "      "))):
        if line not in chosen:
            yield f"    # {line[4:]}"
