"""Renders the result of `audit` as SARIF 2.1.0, which code hosts show beside the lines of a change."""

import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from migrate.assess.audit.baseline import identities
from migrate.assess.audit.causes import places_of
from migrate.keyspaces.rules import Finding, Rule, Severity, all_rules
from migrate.keyspaces.rules.rule import Place
from migrate.results.audit import AuditResult

_LEVELS = {Severity.BLOCKER: "error", Severity.WARNING: "warning", Severity.INFO: "note"}


def sarif_text(result: AuditResult) -> str:
    """Paths are relative to the current folder, which a code host takes to be the root of the repository."""
    rules = sorted({finding.rule for finding in result.findings})
    results = [
        _result(finding, rules.index(finding.rule), identity.digest)
        for finding, identity in zip(result.findings, identities(result.findings, Path()), strict=True)
    ]
    remarks = [("error", result.errors), ("note", [*result.notes, *result.not_seen])]
    invocation = {
        "executionSuccessful": not result.errors,
        "toolExecutionNotifications": [
            {"level": level, "message": _message(text)} for level, texts in remarks for text in texts
        ],
    }
    driver = {
        "name": "keyspaces-migrate",
        "version": version("keyspaces-migrate"),
        "rules": [_rule(all_rules()[name]) for name in rules],
    }
    log = {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
    }
    return json.dumps(log, indent=2) + "\n"


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.summary},
        "helpUri": rule.source,
        "defaultConfiguration": {"level": _LEVELS[rule.severity]},
    }


def _result(finding: Finding, rule_index: int, digest: str) -> dict[str, Any]:
    places = list(map(_location, places_of(finding)))
    subject = f"{finding.table}: " if finding.table else ""
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": _LEVELS[finding.severity],
        "message": _message(f"{subject}{finding.message}\n{finding.fix}"),
        "locations": places[:1] or [{"logicalLocations": [{"fullyQualifiedName": finding.object}]}],
        "relatedLocations": [{"id": number, **place} for number, place in enumerate(places[1:], 1)],
        "partialFingerprints": {"lineText/v1": digest} if digest else {},
    }


def _message(text: str) -> dict[str, str]:
    """In a SARIF message, `[text](address)` is a link, which a user's quoted name must not become."""
    return {"text": text.replace("](", "] (")}


def _location(place: Place) -> dict[str, Any]:
    path = Path(os.path.abspath(place.file))  # noqa: PTH100 (Path.resolve would follow links out of the repository)
    uri = quote(os.fsencode(path.relative_to(Path.cwd()))) if path.is_relative_to(Path.cwd()) else path.as_uri()
    region = {"region": {"startLine": place.line}} if place.line else {}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, **region}}
