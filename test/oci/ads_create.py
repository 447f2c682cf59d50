"""Has oracle-ads create a job from each file, on the stand-in.

Prints a JSON line for each: the job's OCID and, for a distributed file, the variables of each run that ADS would start.
"""

import json
import sys
from pathlib import Path

import ads
import yaml
from ads.jobs import Job
from ads.opctl.backend.ads_ml_job import MLJobDistributedBackend
from ads.opctl.config.yaml_parsers import YamlSpecParser
from ads.opctl.distributed.cmds import update_config_image


def create(file: str) -> dict[str, object]:
    config = yaml.safe_load(Path(file).read_text())
    if config["kind"] == "job":
        return {"job": Job.from_dict(config).create().id}
    config = update_config_image(config)
    cluster = YamlSpecParser.parse_content(config)
    config["execution"] = {"auth": "api_key", "oci_config": sys.argv[2], "oci_profile": "DEFAULT"}
    backend = MLJobDistributedBackend(config)
    main_run, other_runs = backend.prepare_job_config(cluster)
    return {"job": backend.job.create().id, "runs": [run["envVars"] for run in [main_run, *other_runs]]}


def main() -> None:
    ads.set_auth("api_key", oci_config_location=sys.argv[2], client_kwargs={"service_endpoint": sys.argv[1]})
    for file in sys.argv[3:]:
        print(json.dumps(create(file)))


if __name__ == "__main__":
    main()
