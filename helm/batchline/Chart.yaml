apiVersion: v2
name: batchline
description: An inference server whose batching never changes an answer
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
