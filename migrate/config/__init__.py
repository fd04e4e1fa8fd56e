"""What users tell us: endpoints and playbooks."""
