image:
  # Required. No image is published: build the Dockerfile and push it.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
imagePullSecrets: []

# At least one of these two. Each item is a value of the flag of that name.
nodes: []          # - "0:10:workers"
autoDiscovery: []  # - "label:cluster-autoscaler-enabled=true"

azure:
  # workloadIdentity, managedIdentity, clientSecret, clientCertificate or cloudConfig
  login: workloadIdentity
  # With cloudConfig: a Secret with your whole azure.json under that key. The values below override it.
  cloudConfigSecret: ""
  cloud: ""
  subscriptionId: ""
  tenantId: ""
  # With managedIdentity: a client id or resource id, or empty for the system-assigned identity.
  clientId: ""
  clientSecret: ""
  # With clientCertificate: a Secret with a PEM or PKCS#12 file under the key `certificate`.
  certificateSecret: ""
  certificatePassword: ""
  # For scale sets.
  resourceGroup: ""
  # For AKS agent pools, with vmType aks.
  vmType: ""
  clusterName: ""
  clusterResourceGroup: ""

# Freeze every group, for a trial.
readOnly: false

warmPools:
  # Lets azscale delete the Node of a parked VM.
  enabled: false

logFormat: text
extraArgs: []
extraEnv: []
resources:
  requests: {cpu: 20m, memory: 32Mi}
  limits: {memory: 256Mi}

autoscaler:
  image:
    repository: registry.k8s.io/autoscaling/cluster-autoscaler
    # The first release for the cluster's minor version if empty. Prefer its newest patch.
    tag: ""
  # After the chart's own flags, so they win.
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 600Mi}

priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
podAnnotations: {}
