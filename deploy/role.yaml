# All that a user of stint needs, in one namespace:
#
#   kubectl apply -n NAMESPACE -f role.yaml
#   kubectl create rolebinding stint-USER -n NAMESPACE --role stint --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stint
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, patch, delete]
  # stint creates a pod only to reach a claim, to keep a job off a faulty node, and as a dry run to learn what the namespace admits.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  # To report the end of a pod whose node is lost, which Kubernetes would wait for.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # For exec, and to cancel, scale and pull from a running job.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # The agent and the plan; the code and the job's secrets; the names by which nodes find each other.
  - apiGroups: [""]
    resources: [configmaps, secrets, services]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # To size stint's own pods, and for doctor.
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [list]

  # The rest applies only where the cluster has the API.
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    verbs: [get, list]
  # patch lets the user set any priority. Without it, priorities are limited to classes.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch, patch]
  - apiGroups: [visibility.kueue.x-k8s.io]
    resources: [localqueues/pendingworkloads]
    verbs: [get]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
---
# The keeper does the same while no stint command is running. It is a small pod of stint's, and no job gets its rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stint-keeper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stint-keeper
rules:
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # It deletes its own Job when the last job that needs it has ended.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stint-keeper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stint-keeper}
subjects:
  - {kind: ServiceAccount, name: stint-keeper}
---
# Only for the operators' kinds (--kind). Bind it as well, and keep the lines of those that the cluster has.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stint-operators
rules:
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs], verbs: &all [create, get, list, watch, patch, delete]}
  # trainingruntimes are not needed by jobs that set kubernetes.trainJob.runtime.
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs, trainingruntimes], verbs: *all}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: *all}
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [create]}
  - {apiGroups: [kai.alibabacloud.com], resources: [trainingjobs], verbs: *all}
  - {apiGroups: [kai.alibabacloud.com], resources: [scaleins, scaleouts], verbs: [create]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: *all}
  - {apiGroups: [sagemaker.amazonaws.com], resources: [hyperpodpytorchjobs], verbs: *all}
