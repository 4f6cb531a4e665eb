# Rendered from the chart by deploy/render. Change the chart, not this file.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: zonal-csi-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: zonal-csi
      app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: zonal-csi-node
  namespace: kube-system
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/name: zonal-csi
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: zonal-csi-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
provisioner: zonal.ebs.csi
metadata:
  name: zonal-gp3
  labels:
    app.kubernetes.io/component: class
    app.kubernetes.io/name: zonal-csi
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
parameters:
  "encrypted": "true"
  "type": "gp3"
allowVolumeExpansion: true
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-node
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-provisioner
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattachments], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-attacher
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-resizer
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-snapshotter
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get, list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-steward
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, list, create, patch, delete]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, delete]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list]}
  - {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonal-csi-node}
subjects:
  - kind: ServiceAccount
    name: zonal-csi-node
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-provisioner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonal-csi-provisioner}
subjects:
  - kind: ServiceAccount
    name: zonal-csi-controller
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-attacher
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonal-csi-attacher}
subjects:
  - kind: ServiceAccount
    name: zonal-csi-controller
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-resizer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonal-csi-resizer}
subjects:
  - kind: ServiceAccount
    name: zonal-csi-controller
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-snapshotter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonal-csi-snapshotter}
subjects:
  - kind: ServiceAccount
    name: zonal-csi-controller
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-steward
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonal-csi-steward}
subjects:
  - kind: ServiceAccount
    name: zonal-csi-controller
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-leader-election
  namespace: kube-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-steward-heartbeats
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-steward-usage
  namespace: kube-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-leader-election
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: zonal-csi-leader-election}
subjects:
  - kind: ServiceAccount
    name: zonal-csi-controller
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-steward-heartbeats
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: zonal-csi-steward-heartbeats}
subjects:
  - kind: ServiceAccount
    name: zonal-csi-controller
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
  name: zonal-csi-steward-usage
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: zonal-csi-steward-usage}
subjects:
  - kind: ServiceAccount
    name: zonal-csi-controller
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: zonal-csi-node
  namespace: kube-system
  labels:
    app.kubernetes.io/component: node
    app.kubernetes.io/name: zonal-csi
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: zonal-csi
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/component: node
        app.kubernetes.io/name: zonal-csi
        zonal.ebs.csi/node-plugin: "zonal.ebs.csi"
    spec:
      serviceAccountName: zonal-csi-node
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
                - auto
                - hybrid
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 120
      tolerations:
        - operator: Exists
      containers:
        - name: node
          image: "localhost/zonal-csi:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - node
            - --endpoint=unix:///csi/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/zonal.ebs.csi/csi.sock
            - --health-endpoint=:9810
            - --shutdown-timeout=115s
            - --logging-format=text
            - --v=2
            - --driver-name=zonal.ebs.csi
          env:
            - name: CSI_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: health, containerPort: 9810}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 24Mi
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
            runAsGroup: 0
            runAsUser: 0
          volumeMounts:
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
            - {name: devices, mountPath: /dev}
      volumes:
        - name: kubelet
          hostPath: {path: /var/lib/kubelet, type: Directory}
        - name: socket
          hostPath: {path: /var/lib/kubelet/plugins/zonal.ebs.csi, type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: devices
          hostPath: {path: /dev, type: Directory}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: zonal-csi-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/name: zonal-csi
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: zonal-csi
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: zonal-csi
      annotations:
        kubectl.kubernetes.io/default-container: controller
    spec:
      serviceAccountName: zonal-csi-controller
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      - effect: NoExecute
        key: node.kubernetes.io/unreachable
        operator: Exists
        tolerationSeconds: 10
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: controller
              app.kubernetes.io/name: zonal-csi
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: controller
              app.kubernetes.io/name: zonal-csi
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: controller
          image: "localhost/zonal-csi:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - controller
            - --endpoint=unix:///csi/csi.sock
            - --health-endpoint=:9808
            - --v=2
            - --driver-name=zonal.ebs.csi
            - --logging-format=text
          env:
            - name: CSI_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: health, containerPort: 9808}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 40Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: steward
          image: "localhost/zonal-csi:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - steward
            - --health-endpoint=:9811
            - --driver-name=zonal.ebs.csi
            - --logging-format=text
          env:
            - name: CSI_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: steward-health, containerPort: 9811}
          startupProbe:
            httpGet: {path: /healthz, port: steward-health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: steward-health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 40Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
        - name: csi-provisioner
          image: "registry.k8s.io/sig-storage/csi-provisioner:v6.4.1"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --kube-api-qps=20
            - --kube-api-burst=100
            - --v=2
            - --timeout=60s
            - --worker-threads=100
            - --strict-topology
            - --default-fstype=ext4
            - --extra-create-metadata=true
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-attacher
          image: "registry.k8s.io/sig-storage/csi-attacher:v4.13.1"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --kube-api-qps=20
            - --kube-api-burst=100
            - --v=2
            - --timeout=2m
            - --worker-threads=100
            - --retry-interval-max=30s
            - --reconcile-sync=30m
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-resizer
          image: "registry.k8s.io/sig-storage/csi-resizer:v2.3.1"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --kube-api-qps=20
            - --kube-api-burst=100
            - --v=2
            - --timeout=60s
            - --workers=100
            - --handle-volume-inuse-error=false
            - --extra-modify-metadata=true
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-snapshotter
          image: "registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --kube-api-qps=20
            - --kube-api-burst=100
            - --v=2
            - --timeout=60s
            - --worker-threads=100
            - --extra-create-metadata=true
            - --feature-gates=CSIVolumeGroupSnapshot=false
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - {"emptyDir":{},"name":"socket"}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: zonal.ebs.csi
  labels:
    app.kubernetes.io/component: driver
    app.kubernetes.io/name: zonal-csi
  annotations:
    zonal.ebs.csi/namespace: "kube-system"
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: File
  seLinuxMount: true
  # The attachment limit changes as network interfaces come and go.
  nodeAllocatableUpdatePeriodSeconds: 10
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
driverName: zonal.ebs.csi
metadata:
  name: zonal-gp3-baseline
  labels:
    app.kubernetes.io/component: class
    app.kubernetes.io/name: zonal-csi
parameters:
  "iops": "3000"
  "throughput": "125"
  "type": "gp3"
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
driverName: zonal.ebs.csi
metadata:
  name: zonal-gp3-fast
  labels:
    app.kubernetes.io/component: class
    app.kubernetes.io/name: zonal-csi
parameters:
  "iops": "6000"
  "throughput": "500"
  "type": "gp3"
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
driver: zonal.ebs.csi
metadata:
  name: zonal-snapshot
  labels:
    app.kubernetes.io/component: class
    app.kubernetes.io/name: zonal-csi
deletionPolicy: Delete
