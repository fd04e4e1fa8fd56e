"""Create the target, scan the source, and write at a steady pace."""
