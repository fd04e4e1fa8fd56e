"""What a target does where AWS's documentation is silent, and where the toolkit must then act differently."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TargetBehaviour:
    """The defaults are what the toolkit assumes until `check --live` or `conformance` has found otherwise."""

    takes_unset_values: bool = True  # A bound value that is unset leaves its cell alone.
    keeps_decimal_scale: bool = True  # 19.90 reads back as 19.90, and not as 19.9.
    orders_past_timestamps: bool = True  # Of two writes with timestamps in the past, the later timestamp wins.
