"""CQL without I/O: its grammar, schemas, values and pages of cells."""
