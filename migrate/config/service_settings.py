"""The playbook keys that configure a table on Amazon Keyspaces: capacity, encryption, tags, backups and alarms.

The docstring under each field becomes its description in playbooks/playbook.schema.json.
"""

from __future__ import annotations

import re
from enum import StrEnum
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from migrate.config.document import Count, Section, one_of

MOST_TAGS = 50  # of one keyspace or table


class CapacityMode(StrEnum):
    ON_DEMAND = "on_demand"
    PROVISIONED = "provisioned"


class StreamView(StrEnum):
    NEW_AND_OLD_IMAGES = "new_and_old_images"
    NEW_IMAGE = "new_image"
    OLD_IMAGE = "old_image"
    KEYS_ONLY = "keys_only"


def _matching(pattern: str, wanted: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"should be {wanted}.")
        return text

    return AfterValidator(check)


def _valid_tags(tags: dict[str, str]) -> dict[str, str]:
    for key, value in tags.items():
        if not (re.fullmatch(r"(?!(?i:aws):)[\w +=.:/-]{1,128}", key) and re.fullmatch(r"[\w +=.:/-]{1,256}", value)):
            raise ValueError(
                f"the tag {key!r} is not valid. Use letters, digits, spaces and +-=._:/, up to 128 in a key and 1 to "
                "256 in a value, with no aws: prefix."
            )
    return tags


def _valid_regions(regions: tuple[str, ...]) -> tuple[str, ...]:
    if len(regions) == 1:
        raise ValueError("a multi-Region keyspace needs two or more Regions. For one, leave this key out.")
    for region in regions:
        if regions.count(region) > 1:
            raise ValueError(f"{region} is listed twice.")
        if region.startswith(("us-gov-", "cn-")):
            raise ValueError(f"Keyspaces has no multi-Region keyspaces in GovCloud or China, so not in {region}.")
    return regions


_Region = Annotated[
    str,
    AfterValidator(lambda text: text.lower()),
    _matching(r"[a-z]{2,4}(-[a-z]+)+-[0-9]+", "an AWS Region, such as eu-west-1"),
]
Regions = Annotated[tuple[_Region, ...], AfterValidator(_valid_regions)]
KeyArn = Annotated[
    str,
    _matching(
        r"arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:key/[\w-]+", "a key's ARN, as in arn:aws:kms:REGION:ACCOUNT:key/ID"
    ),
]
Topic = Annotated[
    str, _matching(r"(arn:aws[a-z-]*:sns:[a-z0-9-]+:\d{12}:)?[A-Za-z0-9_-]{1,256}", "an SNS topic's name or ARN")
]
Email = Annotated[str, _matching(r"[^@\s,]+@[^@\s,]+", "one e-mail address")]


class LoadCapacity(Section):
    mode: Annotated[CapacityMode, one_of(CapacityMode)]
    """How the table is billed: by the request, or by the hour for units that are set aside."""
    read_units: Count | None = None
    """Provisioned read units a second."""
    write_units: Count | None = None
    """Provisioned write units a second."""

    @property
    def provisioned(self) -> bool:
        return self.mode is CapacityMode.PROVISIONED

    @model_validator(mode="after")
    def _units_suit_the_mode(self) -> Self:
        if not self.provisioned and (self.read_units or self.write_units):
            raise ValueError("on_demand takes no units. To have a table ready for a rate, use prewarm.")
        if self.provisioned and not self.write_units:
            raise ValueError("provisioned needs write_units.")
        return self


class Capacity(LoadCapacity):
    @model_validator(mode="after")
    def _has_reads(self) -> Self:
        if self.provisioned and not self.read_units:
            raise ValueError("provisioned needs read_units.")
        return self

    @classmethod
    def of(cls, read_units: int, write_units: int) -> Capacity:
        """Return provisioned capacity with these read and write units per second."""
        return cls.model_construct(mode=CapacityMode.PROVISIONED, read_units=read_units, write_units=write_units)

    @property
    def units(self) -> tuple[int, int]:
        """The provisioned read and write units per second. Both are zero for on-demand capacity."""
        return self.read_units or 0, self.write_units or 0

    def __str__(self) -> str:
        return "{:,} read and {:,} write units".format(*self.units) if self.provisioned else "on-demand capacity"


ON_DEMAND = Capacity(mode=CapacityMode.ON_DEMAND)


class Prewarm(Section):
    read_units: Count | None = None
    """Read units a second that the table should take at once."""
    write_units: Count | None = None
    """Write units a second that the table should take at once."""


class Scaling(Section):
    min: Count
    """The fewest units a second."""
    max: Count
    """The most units a second."""
    target: Annotated[int, Field(ge=20, le=90)] = 70
    """The percentage of the provisioned units to keep in use."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min > self.max:
            raise ValueError("min is above max.")
        return self


class AutoScaling(Section):
    read: Scaling | None = None
    """The range of the provisioned read units."""
    write: Scaling | None = None
    """The range of the provisioned write units."""


class TableProtection(Section):
    recovery: bool = True
    """Turn on point-in-time recovery."""
    alarms: bool = True
    """Set alarms on throttles and errors."""
    alarm_threshold: Count = 1
    """Events in a minute. An alarm goes off when three minutes of five reach this."""
    auto_scaling: AutoScaling = AutoScaling()
    """Auto scaling of a provisioned table."""
    stream: Annotated[StreamView, one_of(StreamView)] | None = None
    """Turn on a change stream that holds this of each changed row."""
    drill: bool = False
    """Restore the table's backup to a new table, compare the two, and drop the new one."""


class Protection(TableProtection):
    topic: Topic | None = None
    """Where alarms go: the ARN of an SNS topic, or the name of one to create."""
    emails: tuple[Email, ...] = ()
    """Addresses to subscribe to the topic."""
    dashboard: bool = True
    """Create a CloudWatch dashboard for the keyspace."""


class ServiceSettings(Section):
    """Keys that a playbook can set for all tables, and for each."""

    capacity: Capacity | None = None
    """What each table runs on, outside the copy. A new table is on demand unless this says otherwise."""
    load_capacity: LoadCapacity | None = None
    """What each table runs on while `copy` fills it."""
    prewarm: Prewarm | None = None
    """Pay once to have each table ready for these rates."""
    encryption_key: KeyArn | None = None
    """The ARN of the customer managed KMS key that encrypts the tables."""
    tags: Annotated[dict[str, str], AfterValidator(_valid_tags)] = Field(default_factory=dict)
    """Tags for the keyspace and its tables. A table's own are added to the playbook's."""
    enable_ttl: bool = False
    """Turn TTL on from the start, for an application that writes with one. It cannot be turned off."""

    def overridden_by(self, table: ServiceSettings) -> ServiceSettings:
        """Apply one table's settings on top of these. Tags are merged, and any other key is replaced as a whole."""
        chosen = {key: getattr(table if key in table.model_fields_set else self, key) for key in _SERVICE_KEYS}
        chosen["tags"] = self.tags | table.tags
        return ServiceSettings.model_construct(**chosen)

    @property
    def asked(self) -> list[str]:
        """The names of the keys that ask for something, as opposed to being empty or false."""
        return [key for key in _SERVICE_KEYS if getattr(self, key)]


_SERVICE_KEYS = tuple(ServiceSettings.model_fields)
