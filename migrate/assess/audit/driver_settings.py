"""Finds the consistency levels, batches and protocol that an application sets through its driver, in code or
settings."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from migrate.cql.schema import Located
from migrate.cql.syntax.lexer import CqlText
from migrate.keyspaces import limits
from migrate.keyspaces.rules.application import DefaultLevel, DriverBatch, DriverLevel, DriverProtocol

_LEVEL = re.compile(
    r"""(?: (?:consistency(?:_?level)?|consistencies|gocql)(?:\.|::) | (?:cass_|::)consistency_
          | (?P<applied>(?-i:\b(?:params\w?|defQueryParams|setConsistency)\ (?=[A-Z][a-z])))
          | consistency[\w.-]{0,40} (?: \ (?=:\w)
                                     | ["']? [ \t]* (?:=>|[:=(>]|value=) [ \t]* (?:\$\{[\w.]+:-?)?
                                     | ["']? (?:,|\)?\ (?:or|\|\||\?\?)) \ ? (?=["'])
                                     | (?:(?!consistency|\n\n)[^;]){0,120}? \bdefault \ ?[:=(]\ ? (?=[:"']) )
            (?P<quote>[:"'])? )
        (?P<level>(?:(?:local|each)[_-]?)?(?:quorum|serial|one)|all|any|two|three) \b (?![.(_-])""",
    re.IGNORECASE | re.VERBOSE,
)
_BATCH = re.compile(
    r"""\b(?: BatchStatement(?:\.builder|\.newInstance|Builder)? | NewBatch | cass_batch_new | Batch(?:::|\.)new
        | BatchQuery | execute_batch | batchOps
        | (?:[cC]lient|[sS]ession|QueryBuilder)\.(?:[bB]atch|(?:un)?logged_batch|unloggedBatch)
    )\(""",
    re.VERBOSE,
)
_COMPRESSION = re.compile(
    r"""(?:Snappy|LZ4|Lz4)Compressor\s*\{ | Compression(?:Type)?(?:\.|::)(?i:snappy|lz4)\b
    | (?i:compression) ["']? \)? [ \t]* (?:=>|[:=(,]) [ \t]* (?:\$\{[\w.]+:-?)? [:"']? (?i:snappy|lz4)\b""",
    re.VERBOSE,
)
_VERSION = re.compile(
    r"""proto(?:col)?[._-]?version ["']? [ \t]* (?:=>|[:=(]) [ \t]* ["']?
    (?:\w*ProtocolVersion\.)? v?([1-6])\b(?!\.)""",
    re.IGNORECASE | re.VERBOSE,
)
# Where a session is made by a driver whose own default is not LOCAL_QUORUM.
_SESSION = re.compile(
    r"""\b(?: gocql\.NewCluster | (?:CqlSession|Cluster)\.[bB]uilder | new\ cassandra\.Client | Cassandra\.cluster
    | cass_cluster_new | (?<==\ )Cluster )\(""",
    re.VERBOSE,
)
_DRIVER = re.compile(r"(?i)cassandra|cql|datastax|scylla|cluster|session")
_OTHER_SETTING = re.compile(r"(?i)kafka|producer|parquet|internode|sstable|commitlog|http|grpc|mqtt")
_OTHER_STORE = re.compile(r"(?i)consul|etcd|elastic|opensearch|influx|riak|mongo|dynamo|cosmos|couchbase|hazelcast")
_CASSANDRA = re.compile(r"(?i)cassandra|cql|datastax|scylla")
# What stands before a value that is only imported, matched or compared with.
_NOT_A_CHOICE = re.compile(
    r"""\b(?:import|case|when|assert\w*|equals|use|using|graph_?options)\b | (?:[=!]=|\bis(?:\ not)?\s) \s*[\w.:"']*\Z
    | \b(?:el)?if\b .* \bin\s*[([{] [^()[\]{}]*\Z""",
    re.IGNORECASE | re.VERBOSE,
)
_COMPARED = re.compile(r"""["']?\s*[=!]=""")
_WRITES = re.compile(r"(?i)write|output|insert|update|delete|batch")
_READS = re.compile(r"(?i)(?<!th)read|select|input")
_FOR_A_SESSION = re.compile(
    r"""(?:cluster|session|config|cfg|conf)\w*(?:\.|->|\s*\.\s*)(?:set|with)?_?consistency | default_?\w*consistency
    | cass_cluster_set | query_?options | EXEC_PROFILE_DEFAULT | REQUEST_CONSISTENCY | Cassandra\.cluster\(
    | (?:request|cassandra)\W+consistency(?:[_-]?level)?\b""",
    re.IGNORECASE | re.VERBOSE,
)
_PROFILE = re.compile(r"\b(\w+) = ExecutionProfile\((?:(?!\n\S).)*\Z", re.DOTALL)
_BRANCH = re.compile(r"\s*(?:case|when)\b")
# This many levels within this many lines are a list of all levels, and not a choice of one.
_TABLE_LINES, _TABLE_LEVELS = 6, 5
_BEFORE, _BEFORE_FOR_KEYS = 200, 20_000  # how many characters before a setting are examined


def may_hold_settings(text: str) -> bool:
    """A fast check that lets most files skip the slow lexer."""
    words = text.lower()
    if (
        "consistenc" in words or "gocql" in words or "import cassandra" in words or "cql.io" in words
    ) and _LEVEL.search(text):
        return True
    if "batch" in words and _BATCH.search(text):
        return True
    is_driver = any(word in words for word in ("cassandra", "cql", "datastax", "scylla"))
    return is_driver and any(pattern.search(text) for pattern in (_COMPRESSION, _VERSION, _SESSION))


def driver_settings(code: CqlText, is_configuration: bool, names_cassandra: bool) -> Iterator[Located]:
    """Yield the settings in `code`, from which comments have already been removed.

    Other products have a compression and a protocol too, so those count only in a file that `names_cassandra`.
    """
    yield from _levels(code, is_configuration)
    for match in _BATCH.finditer(code.text):
        yield DriverBatch(file=code.file, line=code.line_at(match.start()))
    if not names_cassandra:
        return
    for match in (*_COMPRESSION.finditer(code.text), *_VERSION.finditer(code.text)):
        lead = _lead(code.text, match.start(), is_configuration)
        is_drivers = (_DRIVER.search(lead) or not is_configuration) and not _OTHER_SETTING.search(lead)
        if is_drivers and not _NOT_A_CHOICE.search(lead):
            version = int(match[1]) if match.re is _VERSION else None
            yield DriverProtocol(version, file=code.file, line=code.line_at(match.start()))
    for match in () if is_configuration else _SESSION.finditer(code.text):
        yield DefaultLevel(None, file=code.file, line=code.line_at(match.start()))


def with_defaults_judged(settings: list[Located], may_write: bool) -> Iterator[Located]:
    """Decide from all of an application's settings what its default level means for its writes.

    A default that only reads may use is sure to fail only if nothing chooses a level for writes.
    """
    levels = [each for each in settings if isinstance(each, DriverLevel)]
    is_overridden = any(each.level in limits.WRITE_LEVELS or each.for_writes for each in levels)
    is_chosen = is_overridden or any(each.is_default or each.level not in limits.READ_LEVELS for each in levels)
    for each in settings:
        if isinstance(each, DefaultLevel):
            if may_write and not is_chosen:
                yield each
        elif isinstance(each, DriverLevel) and each.is_default and each.level in limits.READ_LEVELS:
            if may_write:
                yield DefaultLevel(each.level, file=each.file, line=each.line) if is_overridden else each
        else:
            yield each


def _levels(code: CqlText, is_configuration: bool) -> Iterator[DriverLevel]:
    matches = list(_LEVEL.finditer(code.text))
    lines = [code.line_at(match.end()) for match in matches]
    for match, line in zip(matches, lines, strict=True):
        level = _level(match)
        nearby = matches[bisect_left(lines, line - _TABLE_LINES) : bisect_right(lines, line + _TABLE_LINES)][:50]
        before = code.text[max(match.start() - _BEFORE, 0) : match.start("level")]
        earlier, _, statement = before.rpartition("\n")
        previous = earlier.rstrip().rpartition("\n")[2]
        is_variable = not (
            is_configuration
            or match["quote"]
            or match["applied"]
            or match["level"].isupper()
            or str(code.file).endswith(".erl")  # where a word in lower case is an atom
            or statement.endswith((".", "::"))
        )
        # The serial level is a setting of its own, and AWS does not say that it is refused.
        is_serial_setting = level.endswith("SERIAL") and "serial" in before.lower()
        # `case Any: return gocql.Any` and `"any" => Consistency::Any` translate a level that is chosen elsewhere.
        key = statement + previous if _BRANCH.match(previous) else statement
        is_translation = re.search(rf"(?i)(?<![a-z]){level.replace('_', '[_-]?')}[\"']?\s*(?::|=>|->)", key)
        if not (
            is_variable
            or is_serial_setting
            or is_translation
            or _NOT_A_CHOICE.search(re.sub(r'"[^"]*"', "", statement))
            or _COMPARED.match(code.text, match.end())
            or len(set(map(_level, nearby))) >= _TABLE_LEVELS
        ):
            lead = _lead(code.text, match.start("level"), is_configuration)
            if not is_configuration and (previous.endswith(("(", "{")) or statement.lstrip().startswith(".")):
                lead = previous + lead if _FOR_A_SESSION.search(previous) else lead
            lead += match[0]
            if _OTHER_STORE.search(lead) and not _CASSANDRA.search(lead):
                continue
            profile = _PROFILE.search(before)
            if profile and re.search(rf"EXEC_PROFILE_DEFAULT\s*:\s*{profile[1]}\b", code.text):
                lead += " EXEC_PROFILE_DEFAULT"
            for_reads, for_writes = bool(_READS.search(lead)), bool(_WRITES.search(lead))
            is_default = bool(_FOR_A_SESSION.search(lead)) and not (for_reads or for_writes or "profiles" in lead)
            yield DriverLevel(level, for_writes and not for_reads, is_default, file=code.file, line=line)


def _lead(text: str, offset: int, with_keys: bool) -> str:
    """Return a line up to an offset, and with `with_keys` the less indented lines that it stands under."""
    *above, lead = text[max(offset - (_BEFORE_FOR_KEYS if with_keys else _BEFORE), 0) : offset].split("\n")
    depth = len(lead) - len(lead.lstrip())
    for line in reversed(above if with_keys else []):
        if line.strip() and (indent := len(line) - len(line.lstrip())) < depth:
            lead, depth = f"{line.strip()} {lead.strip()}", indent
    return lead


def _level(match: re.Match[str]) -> str:
    return re.sub(r"^(LOCAL|EACH)[_-]?", r"\1_", match["level"].upper())
