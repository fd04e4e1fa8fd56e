"""Copy through kills, faults and a source restart, then compare both sides without the toolkit's help."""
