global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: toolpool
    # Compose gives a service's name one address per container, so this follows --scale.
    dns_sd_configs:
      - names: [worker, payments-worker]
        type: A
        port: 9464
        refresh_interval: 5s
