global:
  scrape_interval: 1s  # many runs take under a minute
  evaluation_interval: 15s

rule_files:
  - alerts.yml
  - bounds.yml

scrape_configs:
  - job_name: distrib
    honor_labels: true  # a target and its series may both name the run
    file_sd_configs:
      # The setting discovery_dir. Each live run keeps one file here, with its learner's address.
      - files: [/tmp/distrib-targets/*.json]
        refresh_interval: 2s  # which also finds a folder that is made after Prometheus starts
    metric_relabel_configs:
      # The dashboard selects a run by this number, so no character of a name ever enters a query.
      - source_labels: [run]
        action: hashmod
        modulus: 1000000000000
        target_label: run_key
