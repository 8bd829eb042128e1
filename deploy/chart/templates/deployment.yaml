{{- if not (or .Values.nodes .Values.autoDiscovery) }}
{{- fail "set nodes, such as {0:10:workers}, or autoDiscovery" }}
{{- end }}
{{- $login := .Values.azure.login }}
{{- $files := has $login (list "clientSecret" "clientCertificate" "cloudConfig") -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "azscale.metadata" . | nindent 2 }}
spec:
  replicas: 1
  # The old pod must have sent its last writes before the new one reads.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "azscale.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "azscale.selector" . | nindent 8 }}
        {{- if eq $login "workloadIdentity" }}
        azure.workload.identity/use: "true"
        {{- end }}
      annotations:
        {{- $ours := dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "false" "prometheus.io/scrape" "true" "prometheus.io/port" "8087" }}
        {{- toYaml (merge (dict) .Values.podAnnotations $ours) | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      terminationGracePeriodSeconds: 60
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: azscale
          # This makes it a sidecar: it starts first and stops last.
          restartPolicy: Always
          image: "{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args:
            - serve
            - --log-format={{ .Values.logFormat }}
            {{- if $files }}
            - --cloud-config=/etc/azscale/azure.json
            {{- end }}
            {{- if .Values.readOnly }}
            - --read-only
            {{- end }}
            {{- range .Values.nodes }}
            - {{ printf "--nodes=%s" . | quote }}
            {{- end }}
            {{- range .Values.autoDiscovery }}
            - {{ printf "--node-group-auto-discovery=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "azscale.env" . | trim | nindent 12 }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: azscale-http, containerPort: 8087}
          startupProbe:
            httpGet: {path: /readyz, port: 8087}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: 8087}
          livenessProbe:
            httpGet: {path: /healthz, port: 8087}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "azscale.security" . | nindent 12 }}
          {{- if $files }}
          volumeMounts:
            - {name: azure, mountPath: /etc/azscale, readOnly: true}
          {{- end }}
      containers:
        - name: cluster-autoscaler
          {{- $matching := printf "v1.%s.0" (regexFind "[0-9]+" .Capabilities.KubeVersion.Minor) }}
          image: "{{ .Values.autoscaler.image.repository }}:{{ .Values.autoscaler.image.tag | default $matching }}"
          command: [./cluster-autoscaler]
          args:
            - --cloud-provider=externalgrpc
            - --cloud-config=/etc/cluster-autoscaler/grpc.yaml
            - --namespace={{ .Release.Namespace }}
            # docs/migration.md gives the reasons for these.
            - --node-info-cache-expire-time=10m
            {{- range list "agentpool" "kubernetes.azure.com/agentpool" "topology.disk.csi.azure.com/zone" "aksEngineVersion" "creationSource" "poolName" "resourceNameSuffix" "kubernetes.azure.com/node-image-version" "kubernetes.azure.com/consolidated-additional-properties" }}
            - --balancing-ignore-label={{ . }}
            {{- end }}
            {{- range .Values.autoscaler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8085}
          livenessProbe:
            httpGet: {path: /health-check, port: 8085}
          resources: {{ toJson .Values.autoscaler.resources }}
          securityContext: {{- include "azscale.security" . | nindent 12 }}
          volumeMounts:
            - {name: grpc, mountPath: /etc/cluster-autoscaler, readOnly: true}
      volumes:
        - name: grpc
          configMap: {name: {{ .Release.Name }}}
        {{- if $files }}
        - name: azure
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret: {name: {{ ternary .Values.azure.cloudConfigSecret .Release.Name (eq $login "cloudConfig") | quote }}}
              {{- if eq $login "clientCertificate" }}
              - secret: {name: {{ quote .Values.azure.certificateSecret }}}
              {{- end }}
        {{- end }}
