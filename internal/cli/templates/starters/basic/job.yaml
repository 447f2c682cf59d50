# A job file alone, with the common settings explained
# Run it with `stint run -f job.yaml`. Flags override it; `stint schema` describes every field.
name: my-job

# A list is the arguments, exactly as written: [python3, train.py, --lr, 1e-3].
# A string is a script for `sh -e`.
command: |
  echo "Hello from job $STINT_JOB_ID"
  date > result.txt

# env: {WANDB_MODE: offline}
# secrets: [HF_TOKEN]               # values come from your environment, and are never shown
# image: pytorch/pytorch:latest     # or conda: my-env
# deps: requirements.txt            # or uv.lock, pixi.lock, pyproject.toml
# resources: {gpus: 1, cpus: 4, memory: 16Gi}
# timeout: 2h
# retries: 2                        # each attempt finds the folder as the last one left it
# keep: [out/**]                    # by default, every file that the job writes comes back

# targets:                          # settings for one target only
#   cluster: {queue: team-a, resources: {gpus: 8}}
