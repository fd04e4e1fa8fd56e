"""A probe for each rule of Amazon Keyspaces. To add one, put it in `PROBES` in one of the files here.

Expectations and figures are written out from AWS's developer guide. These files import neither the toolkit's limits nor
its rules, so that a mistake in those cannot hide itself.
"""

from migrate.probes.conformance import definitions, results, statements, streams, values

PROBES = (*statements.PROBES, *values.PROBES, *results.PROBES, *definitions.PROBES, *streams.PROBES)
