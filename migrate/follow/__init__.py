"""Following a live cluster: applying each changed key within a second, and knowing when the two sides are equal.

A feed names the keys that have changed. Each goes through two stages of a `ChangeQueue`. First its row is read and
written. A moment later the row is read on both sides, and a key that differs goes back to the first stage. A scan only
adds keys to the second stage, so each key has one writer. The sides are equal when every table has been scanned since
the feed's last gap, and the queues are empty.
"""
