# The number of primaries. Pod i holds shard i of each sharded table, and tables do not move when
# this changes.
shards: 1

followers:
  # For each shard. Each is a pod like its primary's, and pod i follows shard i mod `shards`.
  count: 0
  # What the pods show to each other as clients. With TLS it needs ca.crt, which signed their
  # certificate; with tokens, a `token` that has `admin *`; with a client CA, tls.crt and tls.key.
  secretName: ""

image:
  # Where you pushed the image that you built. Required.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

gpu:
  # One GPU for each pod. Without it the servers run on the CPU.
  enabled: true
  # The pods also tolerate a taint of this name.
  resource: nvidia.com/gpu
  # A share of a GPU, on nodes where NVIDIA's device plugin has `sharing.mps`. If that has
  # `renameByDefault`, `resource` is nvidia.com/gpu.shared.
  mps:
    enabled: false
    # The server's memory limit, such as 19GiB. Required. The plugin gives each pod the GPU's
    # memory divided by its `replicas`, of which CUDA itself takes up to 1 GiB.
    memoryLimit: ""

# Of the pods. Under MPS all pods on a GPU must have the same. It owns the data, so it cannot change
# in an upgrade.
runAsUser: 7411

# Secrets of your own, in the release's namespace. The chart needs tls.secretName, and one or both
# of the other two.
tls:
  # With tls.crt and tls.key, for *.RELEASE.NAMESPACE.svc.CLUSTER_DOMAIN.
  secretName: ""
  # With ca.crt. A client then needs a certificate from one of its authorities.
  clientCaSecretName: ""
tokens:
  # With the server's tokens file, under the key `tokens`.
  secretName: ""
# Allows doing without them. Whoever reaches a pod can then read and change every session.
insecure: false

# Each pod's volume. Kubernetes lets neither change in an upgrade.
storage:
  size: 320Gi
  # The cluster's default if empty.
  className: ""

# Of the host. The chart adds the GPU. For tables with host columns, request their memory too, and
# set limits.memory: the server's --host-memory-limit follows it.
resources:
  requests:
    cpu: 2
    memory: 16Gi

# More flags for hasheryd, such as --memory-limit=60GiB. They win over the chart's settings.
extraArgs: []

# A stop writes every session whose durability is `snapshot`.
terminationGracePeriodSeconds: 600

# Who may connect, as the peers of a NetworkPolicy: by default the pods of this namespace. An empty
# list lets in nobody.
networkPolicy:
  enabled: true
  clientsFrom:
    - podSelector: {}
  metricsFrom:
    - podSelector: {}

# For the Prometheus Operator. Add Prometheus to networkPolicy.metricsFrom too.
podMonitor:
  enabled: false
  labels: {}

# For the addresses that the notes print, and by which followers find their primary.
clusterDomain: cluster.local

# These go into the pod as they are. With followers and no `affinity`, the pods prefer separate nodes.
podAnnotations: {}
podLabels: {}
nodeSelector: {}
affinity: {}
tolerations: []
topologySpreadConstraints: []
priorityClassName: ""
runtimeClassName: ""
