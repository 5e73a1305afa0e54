apiVersion: v2
name: fedra
description: Federated ransomware detection that withstands poisoned updates
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
