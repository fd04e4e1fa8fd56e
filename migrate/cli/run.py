from migrate.cli.options import DryRun, Job, Workers, WriteUnits, finish, takes_playbook


@takes_playbook
def run(job: Job, dry_run: DryRun = False, write_units: WriteUnits = None, workers: Workers = None) -> None:
    """Run a playbook's steps in order.

    By default they are assess, create, copy and verify. After an interrupt, the same command carries on.

    \b
    Example:
      keyspaces-migrate run shop.yaml --dry-run
      keyspaces-migrate run --source cassandra://cass-1 --target keyspaces://us-east-2 --keyspace shop
    """
    with job.migration(write_units=write_units, workers=workers) as migration:
        from migrate.report.run import show_run, show_step
        from migrate.steps.run import run

        result = run(migration, dry_run=dry_run) if job.json else run(migration, dry_run=dry_run, on_step=show_step)
        finish(result, job.json, show_run)
