# AWS publishes no CRD for this kind. This one is ours, written from the fields that the
# sagemaker-hyperpod client sends and reads. The pod template is checked when a pod is made from it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hyperpodpytorchjobs.sagemaker.amazonaws.com
spec:
  group: sagemaker.amazonaws.com
  scope: Namespaced
  names: {kind: HyperPodPyTorchJob, plural: hyperpodpytorchjobs, singular: hyperpodpytorchjob}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            properties:
              nprocPerNode: {type: string, default: auto, pattern: '^(auto|cpu|gpu|[0-9]+)$'}
              replicaSpecs:
                type: array
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    replicas: {type: integer, minimum: 0}
                    maxReplicas: {type: integer}
                    spares: {type: integer, minimum: 0, default: 0}
                    template: {type: object, x-kubernetes-preserve-unknown-fields: true}
              runPolicy:
                type: object
                properties:
                  cleanPodPolicy: {type: string, enum: [All, None, OnlyComplete], default: All}
                  suspend: {type: boolean}
                  jobMaxRetryCount: {type: integer}
                  activeDeadlineSeconds: {type: integer}
                  startupDeadlineSeconds: {type: integer}
                  faultDeadlineSeconds: {type: integer}
                  ttlSecondsAfterFinished: {type: integer, minimum: -1, default: 0}
                  workloadMode: {type: string}
                  restartPolicy:
                    type: object
                    required: [evalPeriodSeconds]
                    properties:
                      evalPeriodSeconds: {type: integer}
                      numRestartBeforeFullJobRestart: {type: integer}
                      maxFullJobRestarts: {type: integer}
                      maxNumRepeatOffendersToAvoid: {type: integer}
                      scaleUpSnoozeTimeInSeconds: {type: integer}
                  logMonitoringConfiguration:
                    type: array
                    items:
                      type: object
                      required: [name, logPattern]
                      properties:
                        name: {type: string}
                        logPattern: {type: string}
                        stopPattern: {type: string}
                        operator: {type: string, enum: [gt, lt, eq, gteq, lteq]}
                        expectedStartCutOffInSeconds: {type: integer}
                        expectedRecurringFrequencyInSeconds: {type: integer}
                        metricThreshold: {type: integer}
                        metricEvaluationDataPoints: {type: integer}
                        faultOnMatch: {type: boolean}
              elasticPolicy:
                type: object
                x-kubernetes-validations:
                - rule: '!(has(self.replicaIncrementStep) && has(self.replicaDiscreteValues))'
                  message: give replicaIncrementStep or replicaDiscreteValues
                properties:
                  minReplicas: {type: integer}
                  maxReplicas: {type: integer}
                  replicaIncrementStep: {type: integer}
                  replicaDiscreteValues: {type: array, items: {type: integer}}
                  scalingTimeoutInSeconds: {type: integer}
                  gracefulShutdownTimeoutInSeconds: {type: integer}
                  faultyScaleDownTimeoutInSeconds: {type: integer}
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              startTime: {type: string}
              completionTime: {type: string}
              masterAddr: {type: string}
              masterPort: {type: string}
              restartCount: {type: integer}
              conditions:
                type: array
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    lastProbeTime: {type: string}
                    lastTransitionTime: {type: string}
