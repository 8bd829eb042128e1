apiVersion: v2
name: azscale
description: The upstream cluster-autoscaler, with azscale as its Azure provider in a sidecar
type: application
version: 0.1.0
appVersion: 0.1.0
# Sidecars that start first and stop last are on by default from 1.29.
kubeVersion: ">=1.29.0-0"
