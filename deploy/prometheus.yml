# A Prometheus that watches one migration on this machine. To use a Prometheus that you already have, copy the job and
# the rule file. The alert for a command that has ended needs the job's name to stay as it is.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: keyspaces-migrate
    static_configs:
      - targets: ["127.0.0.1:9464"]
