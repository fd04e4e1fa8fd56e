"""The enumerations among a playbook's keys.

Workers need these values, and importing the playbook's model would make each of them load pydantic.
"""

from enum import StrEnum


class Mode(StrEnum):
    FREEZE = "freeze"
    DUAL_WRITES = "dual_writes"
    AGE_OUT = "age_out"


class EngineName(StrEnum):
    LOCAL = "local"
    SPARK = "spark"


class UnknownTtl(StrEnum):
    NONE = "none"
    ROW = "row"
    DEFAULT = "default"


class AddRegions(StrEnum):
    """When a multi-Region keyspace gets the Regions other than the target's own."""

    BEFORE_COPY = "before_copy"
    AFTER_COPY = "after_copy"
