"""The rollback, which carries the changes that the application made on the target back to the source.

It is a three-way merge of each row as it was at the cut-over (`cut_over_rows`), as it is on the target, and as it is on
the source. `rollback_pass` finds the changed keys, `decision` says what to do with each, and `merge_job` does it.
`state_index` finds the earlier states of keys that a feed has named, so that those need no scan. This
package may import the rest of `verify`, which does not import it.
"""
