"""Fixtures and strategies that the tests share.

For a playbook's `follow` section, call `tests.support.commit_logs.follow_section(tmp_path, *nodes)`. It takes one of
the fixtures `source`, `source41` and `source311`, a `local_node`, or all the nodes of a `local_cluster`, and returns a
dict for the playbook or for `FollowSettings(**section)`. Readers outlive their follower, so the section has them give
up after two minutes. They also end as soon as their folder under `tmp_path` is removed.
"""
