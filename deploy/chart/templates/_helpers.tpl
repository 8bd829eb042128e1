{{- define "azscale.selector" -}}
app.kubernetes.io/name: azscale
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "azscale.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels: {{- include "azscale.selector" . | nindent 2 }}
{{- end }}

{{- define "azscale.security" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* The in-tree provider's variables, for the values that are set. */}}
{{- define "azscale.env" -}}
{{- $azure := .Values.azure }}
{{- $needs := dict "workloadIdentity" (list "clientId") "managedIdentity" list "clientSecret" (list "tenantId" "clientId" "clientSecret") "clientCertificate" (list "tenantId" "clientId" "certificateSecret") "cloudConfig" (list "cloudConfigSecret") }}
{{- $needed := get $needs $azure.login }}
{{- if ne $azure.login "cloudConfig" }}
{{- $needed = concat $needed (ternary (list "clusterName" "clusterResourceGroup") (list "resourceGroup") (eq (lower $azure.vmType) "aks")) }}
{{- end }}
{{- range $needed }}
{{- $_ := required (printf "set azure.%s" .) (get $azure .) }}
{{- end }}
{{- $env := dict "ARM_CLOUD" $azure.cloud "ARM_SUBSCRIPTION_ID" $azure.subscriptionId "ARM_TENANT_ID" $azure.tenantId "ARM_RESOURCE_GROUP" $azure.resourceGroup "ARM_VM_TYPE" $azure.vmType "AZURE_CLUSTER_NAME" $azure.clusterName "ARM_CLUSTER_RESOURCE_GROUP" $azure.clusterResourceGroup "AZSCALE_HTTP_ADDRESS" ":8087" }}
{{- if eq $azure.login "managedIdentity" }}
{{- $_ := merge $env (dict "ARM_USE_MANAGED_IDENTITY_EXTENSION" "true" "ARM_USER_ASSIGNED_IDENTITY_ID" $azure.clientId) }}
{{- else }}
{{- $_ := set $env "ARM_CLIENT_ID" $azure.clientId }}
{{- end }}
{{- if eq $azure.login "workloadIdentity" }}
{{- $_ := set $env "ARM_USE_WORKLOAD_IDENTITY_EXTENSION" "true" }}
{{- else if eq $azure.login "clientCertificate" }}
{{- $_ := set $env "ARM_CLIENT_CERT_PATH" "/etc/azscale/certificate" }}
{{- end }}
{{- range $name, $value := $env }}
{{- if $value }}
- {name: {{ $name }}, value: {{ $value | quote }}}
{{- end }}
{{- end }}
{{- end }}
