apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: NAME
spec:
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: NAME}
  template:
    metadata:
      labels: {app: NAME}
    spec:
      dnsPolicy: Default
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      # Not root, so the volume is writable only if fsGroup is applied.
      securityContext: {runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: writer
          image: localhost/workload:e2e
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
