"""The grammar and what turns text into statements. Use it through `migrate.cql.parser` and `migrate.cql.script`."""
