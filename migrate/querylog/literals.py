"""Takes the literals out of statements, so that those which differ only in their values are parsed once.

An application that does not bind its values sends a new text with each request. Here each such text becomes a template,
with `?` for each literal, and a list of values.
"""

import numpy as np

from migrate.cql import terms as t
from migrate.cql.cells import Cells, stack
from migrate.cql.kernels import DATA, INTS, Bytes, Ints, kernel
from migrate.cql.types import CqlType
from migrate.querylog.requests import text_of
from migrate.rehearsal.statements.values import term_bytes

# A value's first byte is its kind. TEXT is a string's content, or any other literal as it was written.
_TEXT, _INTEGER, _BYTES = range(3)
_KINDS = dict.fromkeys(("text", "varchar", "ascii"), _TEXT) | dict.fromkeys(("blob", "uuid", "timeuuid"), _BYTES)
_KINDS["boolean"] = _BYTES
_INTEGER_BYTES = {"tinyint": 1, "smallint": 2, "int": 4, "bigint": 8, "counter": 8, "timestamp": 8, "varint": 8}

_OTHER, _WORD, _HEX_LETTER, _DIGIT = range(4)
_CLASSES = np.zeros(256, np.uint8)
_CLASSES[list(b"ghijklmnopqrstuvwxyzGHIJKLMNOPQRSTUVWXYZ_\xc2\xb5")] = _WORD  # with the µ of a duration
_CLASSES[list(b"abcdefABCDEF")] = _HEX_LETTER
_CLASSES[list(b"0123456789")] = _DIGIT
_TRUE, _FALSE, _NULL, _DEFAULT = (int.from_bytes(word) for word in (b"true", b"false", b"null", b"default"))


@kernel(DATA, INTS, INTS, DATA, DATA, DATA, "i8[:, ::1]")
def mask_literals(
    data: Bytes, starts: Ints, lengths: Ints, classes: Bytes, text: Bytes, out: Bytes, ends: Ints
) -> None:
    """Write each statement's template to `text` and its values to `out`, and where they end to `ends`.

    `text` must be as long as all the statements, and `out` 13 times as long. A comment becomes a space.
    """
    put = written = 0
    for row in range(len(starts)):
        at, end, sign_may_follow, last_word = starts[row], starts[row] + lengths[row], False, 0
        while at < end:
            first, second = int(data[at]), int(data[at + 1]) if at + 1 < end else 0
            after, kind, size, word = at + 1, -1, 0, 0
            is_uuid = classes[first] >= _HEX_LETTER and at + 36 <= end and data[at + 8] == 45
            if is_uuid:
                for k in range(36):
                    dash = k == 8 or k == 13 or k == 18 or k == 23
                    is_uuid = is_uuid and (data[at + k] == 45 if dash else classes[data[at + k]] >= _HEX_LETTER)
            is_blob = first == 48 and second | 32 == 120
            if is_uuid or is_blob:
                after, kind, digits = at + 2 * is_blob, _BYTES, 0
                while after < (at + 36 if is_uuid else end) and (is_uuid or classes[data[after]] >= _HEX_LETTER):
                    if data[after] != 45:
                        word = (word << 4 | (int(data[after]) & 15) + 9 * (int(data[after]) >> 6)) & 255
                        out[written + 5 + digits // 2] = word
                        digits += 1
                    after += 1
                size = digits // 2
            elif first == 39 or (first == 36 and second == 36):  # 'text' or $$text$$
                after, kind = at + 1 + (first == 36), _TEXT
                while after < end:
                    twice = data[after] == first and after + 1 < end and data[after + 1] == first
                    if data[after] == first and twice == (first == 36):
                        break
                    out[written + 5 + size] = data[after]
                    size += 1
                    after += 1 + twice
                after += 1 + (first == 36)
            elif classes[first] == _DIGIT or (first == 45 and sign_may_follow and classes[second] == _DIGIT):
                kind, word = _INTEGER, 0 if first == 45 else first - 48
                while after < end:
                    byte = int(data[after])
                    is_point = byte == 46 and not (after + 1 < end and data[after + 1] == 46)
                    if not (classes[byte] or is_point or ((byte == 43 or byte == 45) and data[after - 1] | 32 == 101)):
                        break
                    if classes[byte] != _DIGIT or word >= 922_337_203_685_477_580:
                        kind = _TEXT
                    word = word * 10 + byte - 48
                    after += 1
                size, word = 8 if kind == _INTEGER else after - at, -word if first == 45 else word
                for k in range(size):
                    out[written + 5 + k] = (word >> (56 - 8 * k)) & 255 if kind == _INTEGER else data[at + k]
            elif classes[first]:
                word = first | 32
                while after < end and classes[data[after]]:
                    word = word << 8 | int(data[after]) | 32 if after - at < 7 else 0
                    after += 1
                if word in (_TRUE, _FALSE) or (word == _NULL and last_word != _DEFAULT):
                    kind, size = _BYTES, -2 if word == _NULL else 1
                    out[written + 5] = word == _TRUE
                last_word = word
            elif first == 34:  # a quoted name
                while after < end and data[after] != 34:
                    after += 1
                after += 1
            elif (first == 45 and second == 45) or (first == 47 and (second == 47 or second == 42)):
                after = at + (3 if second == 42 else 2)
                while after < end and not (
                    data[after] == 47 and data[after - 1] == 42
                    if second == 42
                    else data[after] == 10 or data[after] == 13
                ):
                    after += 1
                text[put] = 32
                put += 1
                at = after + 1
                continue

            after = min(after, end)
            if kind < 0:
                for k in range(after - at):
                    text[put + k] = data[at + k]
                put += after - at
            else:
                text[put] = 63
                put += 1
                for k in range(4):
                    out[written + k] = ((size + 1) >> (24 - 8 * k)) & 255
                out[written + 4] = kind
                written += 4 + max(size + 1, 0)
            if first > 32:  # after one of ( , : < = > [ {
                sign_may_follow = first == 40 or first == 44 or first == 58 or 60 <= first <= 62 or first | 32 == 123
            at = after
        ends[0, row + 1], ends[1, row + 1] = put, written


def split_literals(texts: Cells) -> tuple[Cells, Cells]:
    """Return each text's template, and its literals in the layout of bound values. `typed` converts those."""
    total = int(texts.sizes.sum())
    text, out = np.empty(total, np.uint8), np.empty(13 * total + 16, np.uint8)
    ends = np.zeros((2, len(texts) + 1), np.int64)
    mask_literals(texts.data, texts.starts, texts.lengths, _CLASSES, text, out, ends)
    return Cells(text, ends[0, :-1], np.diff(ends[0])), Cells(out, ends[1, :-1], np.diff(ends[1]))


def typed(literals: Cells, type: CqlType) -> Cells:
    """Convert a column of literals to values of a type, closely enough for their size and for telling keys apart."""
    kinds, width = literals.head(1).integers(), _INTEGER_BYTES.get(type.name)
    values = literals.skip(1 + 8 - (width or 8))
    others = np.flatnonzero(literals.present & (kinds != (_INTEGER if width else _KINDS.get(type.name, -1))))
    if not len(others):
        return values
    converted = Cells.of(_converted(each or b"", type) for each in literals[others].tolist())
    order = np.arange(len(values))
    order[others] = len(values) + np.arange(len(others))
    return stack([values[:, None].pack().fields(1)[:, 0], converted])[order]


def untyped(literal: bytes | None) -> bytes | None:
    """Return a literal's content where no type is known, as for a function's argument."""
    return literal and literal[1:]


def _converted(literal: bytes, type: CqlType) -> bytes | None:
    kind, content = literal[0], literal[1:]
    if kind == _BYTES:
        return content
    text = str(int.from_bytes(content, signed=True)) if kind == _INTEGER else text_of(content)
    return term_bytes(t.Literal(t.LiteralKind.STRING, text), type, ())
