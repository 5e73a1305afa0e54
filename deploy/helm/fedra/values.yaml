# operator: the aggregator and the defense service. site: one site and its extractors.
# trial: a whole federation on synthetic data, with keys that it makes itself.
mode: ""

image:
  # Where the images fedra and fedra-core are, such as registry.example.org/security.
  registry: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each service takes:
#   secret    the Secret with its keys; by default RELEASE-SERVICE, such as fedra-aggregator
#   settings  what its fedra.toml would say
#   env       more variables, for a setting that comes from a Secret

aggregator:
  # HOST:PORT at which sites reach it. Needed in mode operator.
  address: ""
  service: {type: ClusterIP, port: 8443, annotations: {}}
  # Keep the pod and its volume but stop the service, for `fedra restore`.
  maintenance: false
  storage: {size: 10Gi, className: ""}
  secret: ""
  settings: {}
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {cpu: "2", memory: 2Gi}

defense:
  # reference.safetensors: in a Secret (by default RELEASE-reference) or, above 1 MiB, on a claim.
  # It is mounted at /etc/fedra/reference, where settings.baseline can name a file beside it.
  reference: {secret: "", claim: ""}
  secret: ""
  settings: {}
  env: []
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {cpu: "2", memory: 4Gi}

site:
  # A claim with one folder of files per label. By default, the folder data on the site's own volume.
  dataClaim: ""
  # Keep the pod and its volume but stop the service, to put a store back or for `fedra start-afresh`.
  maintenance: false
  storage: {size: 10Gi, className: ""}
  secret: ""
  settings: {}
  env: []
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {cpu: "2", memory: 4Gi}

extractor:
  replicas: 1
  autoscaling: {enabled: false, maxReplicas: 8, cpuPercent: 80}
  secret: ""
  settings: {workers: 2}
  env: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {cpu: "2", memory: 3Gi}

trial:
  sites: 3
  rounds: 15
  # By default label-flip, from three sites on.
  attack: ""
  defense: default

networkPolicy:
  enabled: true
  # Who may read /metrics.
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  # Who may call a site's scan service: by default, pods in its namespace.
  scansFrom:
    - podSelector: {}
  # The ports on which a site may dial out: the aggregator's, or a proxy's.
  uplinkPorts: [443, 8443]

# Both need the Prometheus Operator, whose selectors `labels` must match.
monitoring:
  serviceMonitor: false
  rules: false
  labels: {}

nodeSelector: {}
tolerations: []
