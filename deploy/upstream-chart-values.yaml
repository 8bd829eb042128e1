# For those who keep upstream's cluster-autoscaler chart, on Kubernetes 1.29 or later. First:
#   kubectl -n kube-system create secret generic azscale \
#     --from-file=azure.json --from-literal=grpc.yaml='address: 127.0.0.1:8086'
cloudProvider: externalgrpc
# That chart renders nothing without a group. With externalgrpc the autoscaler ignores it.
autoDiscovery:
  clusterName: unused
extraArgs:
  cloud-config: /etc/azscale/grpc.yaml
  node-info-cache-expire-time: 10m
  balancing-ignore-label_1: agentpool
  balancing-ignore-label_2: kubernetes.azure.com/agentpool
  balancing-ignore-label_3: topology.disk.csi.azure.com/zone
  balancing-ignore-label_4: aksEngineVersion
  balancing-ignore-label_5: creationSource
  balancing-ignore-label_6: poolName
  balancing-ignore-label_7: resourceNameSuffix
  balancing-ignore-label_8: kubernetes.azure.com/node-image-version
  balancing-ignore-label_9: kubernetes.azure.com/consolidated-additional-properties
extraVolumes:
  - name: azscale
    secret: {secretName: azscale}
extraVolumeMounts:
  - {name: azscale, mountPath: /etc/azscale/grpc.yaml, subPath: grpc.yaml, readOnly: true}
initContainers:
  - name: azscale
    restartPolicy: Always
    image: registry.example/azscale:0.1.0
    args: [serve, --cloud-config=/etc/azscale/azure.json, "--nodes=0:10:workers"]
    env:
      - {name: AZSCALE_HTTP_ADDRESS, value: ":8087"}
    startupProbe:
      httpGet: {path: /readyz, port: 8087}
      periodSeconds: 5
      failureThreshold: 120
    livenessProbe:
      httpGet: {path: /healthz, port: 8087}
    resources:
      requests: {cpu: 20m, memory: 32Mi}
    securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
    volumeMounts:
      - {name: azscale, mountPath: /etc/azscale, readOnly: true}
