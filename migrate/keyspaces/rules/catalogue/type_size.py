from collections.abc import Iterator

from migrate.cql.schema import UserType
from migrate.keyspaces import limits
from migrate.keyspaces.quotas import increase_command
from migrate.keyspaces.rules import fixes, shapes
from migrate.keyspaces.rules.rule import INVALID, Context, Hit, Rule, Severity

RULE = Rule(
    "type-size",
    Severity.BLOCKER,
    "A user type's name, field names, definition and number of child types are limited.",
    page="quotas",
    checked="2026-06-02",
    error_code=INVALID,
)


@RULE.on(UserType)
def user_type(user_type: UserType, context: Context) -> Iterator[Hit]:
    quotas = context.quotas
    if (length := len(user_type.name)) > quotas.type_name_characters:
        message = f"The name has {length} characters, and the quota is {quotas.type_name_characters}."
        yield Hit(message, increase_command("type_name_characters", length))
    if (children := len(user_type.uses)) > quotas.child_types:
        message = f"Its fields use {children} other types, and the quota is {quotas.child_types}."
        yield Hit(message, increase_command("child_types", children))
    if long := [name for name, _ in user_type.fields if len(name) > limits.FIELD_NAME_CHARACTERS]:
        yield Hit(
            f"The name of {', '.join(long)} has more than {limits.FIELD_NAME_CHARACTERS} characters.",
            "Shorten it on the source with ALTER TYPE ... RENAME, which leaves the data as it is.",
        )
    if (size := shapes.definition_bytes(user_type)) > limits.TYPE_SCHEMA_BYTES:
        message = f"The definition takes about {size:,} bytes, and the limit is {limits.TYPE_SCHEMA_BYTES:,}."
        yield Hit(message, fixes.leave_out(user_type, (), "Split the type."))
