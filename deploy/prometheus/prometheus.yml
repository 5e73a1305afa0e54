# For docker-compose.yml. A testbed's run is over in seconds, hence the short intervals.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: fedra-aggregator
    static_configs:
      - targets: ["aggregator:9400"]
  - job_name: fedra-defense
    static_configs:
      - targets: ["defense:9400"]
  - job_name: fedra-site
    static_configs:
      - targets: ["site-1:9400", "site-2:9400", "site-3:9400", "site-4:9400"]
  - job_name: fedra-extractor
    static_configs:
      - targets: ["extractor-1:9400", "extractor-2:9400", "extractor-3:9400", "extractor-4:9400"]
