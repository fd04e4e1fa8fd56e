from migrate.cli.options import Job, finish, takes_playbook


@takes_playbook
def check(job: Job) -> None:
    """Test logins, nodes, clocks and disk before anything moves.

    Also tries each optional AWS API, and prints the IAM policy that the playbook needs. Changes nothing.

    \b
    Example:
      keyspaces-migrate check shop.yaml
    """
    with job.migration() as migration:
        from migrate.report.check import show_check
        from migrate.steps.check import check

        finish(check(migration), job.json, show_check)
