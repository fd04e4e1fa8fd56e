# Prometheus alert rules for keyspaces-migrate. docs/monitoring.md explains each of them.
groups:
  - name: keyspaces-migrate
    rules:
      - alert: MigrationStalled
        expr: keyspaces_migrate_stall == 1
        labels: {severity: critical}
        annotations:
          summary: "The migration of {{ or $labels.table $labels.keyspace }} has stalled: {{ $labels.cause }}."
          description: "`keyspaces-migrate status` and the command's own output say why."

      - alert: MigrationNotRunning
        expr: up{job="keyspaces-migrate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No migration answers at {{ $labels.instance }}."
          description: "The command has ended, or its machine is down. `keyspaces-migrate status` says how it ended."

      - alert: MigrationBehind
        expr: keyspaces_migrate_lag_seconds > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The copy of {{ $labels.keyspace }} is {{ $value | humanizeDuration }} behind."
          description: "Raise the limits with `keyspaces-migrate pace`. Under `sync`, set this rule to over two passes."

      - alert: MigrationHasGaps
        expr: keyspaces_migrate_gaps > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Some changes to {{ $labels.keyspace }} were missed, and a scan has not yet found them."
          description: "A cut-over must wait for that scan. `keyspaces-migrate status` names the gaps."

      - alert: MigrationPaused
        expr: keyspaces_migrate_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The migration of {{ $labels.keyspace }} has been paused for an hour."
          description: "`keyspaces-migrate pace --resume` lets it go on."

      - alert: MigrationRejectedRows
        expr: keyspaces_migrate_table_rows_rejected > 0
        labels: {severity: warning}
        annotations:
          summary: "The target could not hold {{ $value }} of the rows of {{ $labels.table }}."
          description: "They are in the rejects folder under --dir, each with its reason."

      - alert: MigrationHookFailed
        # The second part catches a failure before the first scrape.
        expr: >-
          increase(keyspaces_migrate_hook_failures_total[15m]) > 0
          or (keyspaces_migrate_hook_failures_total > 0 unless keyspaces_migrate_hook_failures_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "A hook of {{ $labels.keyspace }} has failed, so someone may have missed a message."
          description: "events.jsonl names the hook, and the command's own output has what it printed."
