# manifests.yaml is rendered from these:
#   helm template azscale deploy/chart -n kube-system --kube-version 1.34.0 -f deploy/example-values.yaml
image:
  repository: registry.example/azscale
nodes: ["0:10:workers"]
azure:
  login: cloudConfig
  cloudConfigSecret: azure-json
