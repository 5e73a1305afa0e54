# A whole federation on one machine: `docker compose up`. See docs/compose.md.

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

x-core: &core
  <<: *confined
  image: fedra-core:0.2.0
  pull_policy: never

x-full: &full
  <<: *core
  image: fedra:0.2.0

x-site: &site
  <<: *full
  # `fedra serve site`, except that a site poisons if the set-up step told it to.
  command: python -m fedra.testbed.entrypoint site /var/lib/fedra
  restart: on-failure
  depends_on: [aggregator]

x-extractor: &extractor
  <<: *core
  command: fedra serve extractor
  restart: on-failure
  depends_on: [aggregator]

services:
  # Makes each party's keys, settings and data, once.
  setup:
    <<: *full
    build: {context: ., dockerfile: deploy/Dockerfile, target: full, args: [TORCH_INDEX]}
    command: python -m fedra.testbed.containers.compose /testbed /data
    network_mode: none
    healthcheck: {disable: true}
    environment:
      TESTBED_SITES: 4
      TESTBED_ROUNDS: ${TESTBED_ROUNDS:-}
      TESTBED_ATTACK: ${TESTBED_ATTACK:-}
      TESTBED_ATTACKERS: ${TESTBED_ATTACKERS:-}
      TESTBED_DEFENSE: ${TESTBED_DEFENSE:-}
      TESTBED_PARTITION: ${TESTBED_PARTITION:-}
      TESTBED_RECIPE: ${TESTBED_RECIPE:-}
      TESTBED_SEED: ${TESTBED_SEED:-}
      TESTBED_DATA: ${TESTBED_DATA:-}
      TESTBED_LABEL_COLUMN: ${TESTBED_LABEL_COLUMN:-}
      TESTBED_IGNORE_COLUMNS: ${TESTBED_IGNORE_COLUMNS:-}
    volumes:
      - ${TESTBED_DATA:-no-data}:/data:ro
      - aggregator:/testbed/aggregator
      - defense:/testbed/defense
      - operator:/testbed/operator
      - site-1:/testbed/site-1
      - site-2:/testbed/site-2
      - site-3:/testbed/site-3
      - site-4:/testbed/site-4
      - extractor-1:/testbed/extractor-1
      - extractor-2:/testbed/extractor-2
      - extractor-3:/testbed/extractor-3
      - extractor-4:/testbed/extractor-4

  defense:
    <<: *full
    command: fedra serve defense
    restart: on-failure
    depends_on:
      setup: {condition: service_completed_successfully}
    environment:
      FEDRA_BASELINE: ${TESTBED_BASELINE:-}
    networks: [operator]
    volumes: ["defense:/var/lib/fedra"]

  aggregator:
    <<: *core
    build: {context: ., dockerfile: deploy/Dockerfile, target: core, args: [TORCH_INDEX]}
    command: fedra serve aggregator
    restart: on-failure
    depends_on:
      defense: {condition: service_healthy}
    networks: [operator, federation]
    volumes: ["aggregator:/var/lib/fedra"]

  # Says how the run ended, then stays for `docker compose exec operator fedra ...`.
  operator:
    <<: *core
    command: python -m fedra.testbed.containers.run_summary /var/lib/fedra "docker compose exec -T operator"
    healthcheck: {disable: true}
    depends_on: [aggregator]
    networks: [operator]
    volumes: ["operator:/var/lib/fedra"]

  site-1: {<<: *site, networks: [site-1, federation], volumes: ["site-1:/var/lib/fedra"]}
  site-2: {<<: *site, networks: [site-2, federation], volumes: ["site-2:/var/lib/fedra"]}
  site-3: {<<: *site, networks: [site-3, federation], volumes: ["site-3:/var/lib/fedra"]}
  site-4: {<<: *site, networks: [site-4, federation], volumes: ["site-4:/var/lib/fedra"]}

  extractor-1: {<<: *extractor, networks: [site-1], volumes: ["extractor-1:/var/lib/fedra"]}
  extractor-2: {<<: *extractor, networks: [site-2], volumes: ["extractor-2:/var/lib/fedra"]}
  extractor-3: {<<: *extractor, networks: [site-3], volumes: ["extractor-3:/var/lib/fedra"]}
  extractor-4: {<<: *extractor, networks: [site-4], volumes: ["extractor-4:/var/lib/fedra"]}

  # The testbed's one observer. In a real federation each party runs its own.
  prometheus:
    <<: *confined
    image: prom/prometheus:v2.42.0
    command: --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus --log.level=warn
    restart: on-failure
    healthcheck:
      test: [CMD, wget, -qO-, -Y, "off", "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 1m
    networks: [monitoring, operator, site-1, site-2, site-3, site-4]
    ports: ["127.0.0.1:${TESTBED_PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/helm/fedra/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:11.6.0
    profiles: [grafana]
    restart: on-failure
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fedra.json
      GF_LOG_LEVEL: warn
    healthcheck:
      test: [CMD, wget, -qO-, -Y, "off", "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 1m
    networks: [monitoring]
    ports: ["127.0.0.1:${TESTBED_GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/fedra.yml:ro
      - ./deploy/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/fedra.yml:ro
      - ./deploy/grafana/fedra.json:/etc/grafana/dashboards/fedra.json:ro
      - grafana:/var/lib/grafana

networks:
  monitoring: {}
  federation: {internal: true} # stands for the internet between the sites and the aggregator
  operator: {internal: true}
  site-1: {internal: true}
  site-2: {internal: true}
  site-3: {internal: true}
  site-4: {internal: true}

volumes:
  no-data:
  aggregator:
  defense:
  operator:
  site-1:
  site-2:
  site-3:
  site-4:
  extractor-1:
  extractor-2:
  extractor-3:
  extractor-4:
  prometheus:
  grafana:
