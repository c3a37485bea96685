global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: batchline
    authorization:
      credentials_file: api-key
    static_configs:
      - targets: ["batchline:8002"]
