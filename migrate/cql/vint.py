"""Cassandra's variable-length integers, whose first byte has a leading one bit for each byte that follows it."""


def pack_unsigned(number: int) -> bytes:
    extra = min(max(number.bit_length() - 1, 0) // 7, 8)
    marker = 0xFF00 >> extra & 0xFF
    return (marker << 8 * extra | number).to_bytes(extra + 1)


def unpack_unsigned(data: bytes, offset: int) -> tuple[int, int]:
    """The number at `offset`, and where it ends."""
    first = int.from_bytes(data[offset : offset + 1])
    extra = 8 - (first ^ 0xFF).bit_length()
    end = offset + 1 + extra
    if end > len(data):
        raise ValueError("the value ends in the middle of a number")
    return (first & 0xFF >> extra) << 8 * extra | int.from_bytes(data[offset + 1 : end]), end


def pack_signed(number: int) -> bytes:
    return pack_unsigned(number << 1 ^ number >> 63)


def unpack_signed(data: bytes, offset: int) -> tuple[int, int]:
    number, end = unpack_unsigned(data, offset)
    return number >> 1 ^ -(number & 1), end
