apiVersion: v1
kind: ConfigMap
metadata: {{- include "azscale.metadata" . | nindent 2 }}
data:
  grpc.yaml: |
    address: 127.0.0.1:8086
{{- if has .Values.azure.login (list "clientSecret" "clientCertificate") }}
---
# A file and not variables, so that a new secret is picked up with no restart.
apiVersion: v1
kind: Secret
metadata: {{- include "azscale.metadata" . | nindent 2 }}
stringData:
  {{- if eq .Values.azure.login "clientSecret" }}
  azure.json: {{ dict "aadClientSecret" .Values.azure.clientSecret | toJson | quote }}
  {{- else }}
  azure.json: {{ dict "aadClientCertPassword" .Values.azure.certificatePassword | toJson | quote }}
  {{- end }}
{{- end }}
