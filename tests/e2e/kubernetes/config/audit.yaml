# Records what the chart's service accounts ask for, so that any refusal fails a test.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    users:
      - system:serviceaccount:kube-system:zonal-csi-controller
      - system:serviceaccount:kube-system:zonal-csi-node
