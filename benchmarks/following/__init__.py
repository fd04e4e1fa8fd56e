"""Measures `follow` and `cutover --within`: the freeze, the lag of a write, and the follower's cost."""
