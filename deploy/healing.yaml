# Optional. Lets a job keep itself off a faulty node while no stint command is running:
#
#   kubectl apply -n NAMESPACE -f healing.yaml
#
# and set kubernetes.serviceAccount to stint-healing in the target's defaults. The job's own code can then create
# pods too, and through them read the namespace's Secrets, as the user who submitted it can.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stint-healing
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stint-healing
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stint-healing
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stint-healing}
subjects:
  - {kind: ServiceAccount, name: stint-healing}
