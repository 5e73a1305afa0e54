apiVersion: v2
name: fedra
description: Federated ransomware detection that withstands poisoned updates
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
