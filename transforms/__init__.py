"""The transforms that a playbook can name, one file each."""
