"""AWS's HTTP APIs. All are optional: a migration itself needs only CQL."""
