# shellcheck shell=bash
# An admission policy refuses the placeholder Node, so the steward deletes the VolumeAttachment instead.

kubectl create -f - >/dev/null <<END
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: only-kubelets, labels: {e2e: ""}}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [nodes]}]
  validations:
    - {expression: "!request.userInfo.username.startsWith('system:serviceaccount:')", message: only kubelets add Nodes}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: only-kubelets, labels: {e2e: ""}}
spec: {policyName: only-kubelets, validationActions: [Deny]}
END

start_in_zone_a db
mark=$(checkpoint db-0)
old=$(machine_of db-0)
new=$(spare_for "$old")

machine_stop "$old"
kubectl delete node "node-$old" >/dev/null
sandbox instance stop "$(machine_instance "$old")" >/dev/null
advice() { finds held --pvc default/data-db-0 && run_fix held 'get events' && cat "$RIG/logs/fixes.log"; }
eventually mentions 'stays stopped, and delete VolumeAttachment csi-' advice
step "node-$old is deleted and only stopped, and explain leads to the steward's reason"

sandbox instance terminate "$(machine_instance "$old")" >/dev/null
eventually prints "$new" machine_of db-0
eventually has_data db-0 "$mark"
mentions 'only kubelets add Nodes' events_of "node-$old"
mentions 'its VolumeAttachments were deleted' events_of "node-$old"
step "db-0 has its data on node-$new"
