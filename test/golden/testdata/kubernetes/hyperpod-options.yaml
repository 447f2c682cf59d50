# stint run --on bucket --kind hyperpod --framework pytorch --nodes 2:8 --gpus 8 --instance-type ml.p5.48xlarge --queue team-a
id: demo
command: [python, train.py]
timeout: 2h
grace: 90s
retries: 3
startTimeout: 20m
hangTimeout: 15m
watchdog: [{name: loss, pattern: "loss=([0-9.]+)", within: 10m, every: 5m, max: 100, samples: 3, until: done}]
kubernetes:
  ttl: 1h
  workloadPriorityClass: urgent
  devices: {vpc.amazonaws.com/efa: 32}
  hyperPod:
    deepHealthCheck: true
    requiredTopology: topology.k8s.aws/ultraserver-id
    faultDeadline: 10m
    activeDeadline: 2d
    restart: {period: 6h, processRestarts: 3, fullRestarts: 1, avoidNodes: 2}
    elastic: {step: 2, scalingTimeout: 5m, shutdownTimeout: 2m, faultyScaleDownTimeout: 3m, scaleUpSnooze: 4m}
    launcherArgs: [--inprocess-restart]
