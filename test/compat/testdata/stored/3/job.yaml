version: 1
name: Stored job
labels: {team: vision}
command: |
  echo "attempt $STINT_ATTEMPT loss=0.$STINT_ATTEMPT $WHERE"; cat code.txt
  echo "$STINT_RANK" | tee model.txt > "$STINT_CHECKPOINT_DIR/step"
  test "$STINT_RANK" = 0 || { sleep 1; exit 3; }
env: {WHERE: anywhere}
nodes: 2
resources: {cpus: 0.01, memory: 64Mi}
keep: ["*.txt"]
timeout: 10m
retries: 1
retry: {backoff: 100ms, rules: [{action: stop, exitCodes: [9]}]}
watchdog: [{pattern: loss, within: 5m}]
targets: {cluster: {env: {WHERE: cluster}, keep: []}}
