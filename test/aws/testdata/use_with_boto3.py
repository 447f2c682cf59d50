"""Uses the stand-in through boto3 as the AWS guides describe, and holds its replies to botocore's models."""

import io
import json
import sys
import tarfile
import time
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError
from models import check, operation_model

GROUP = "/aws/sagemaker/TrainingJobs"
endpoint, storage, image, role = sys.argv[1:]
bucket, prefix = storage.removeprefix("s3://").split("/", 1)


def check_reply(http_response: Any, model: Any, **_: Any) -> None:
    if http_response.status_code == 200:
        check(json.loads(http_response.content), model.output_shape, model.name + " reply")


def client(service: str) -> Any:
    config = Config(retries={"mode": "standard", "max_attempts": 10}, s3={"addressing_style": "path"})
    made = boto3.client(service, region_name="us-east-1", endpoint_url=endpoint, config=config)
    if service != "s3":
        made.meta.events.register("after-call", check_reply)
    return made


batch, logs, s3 = client("batch"), client("logs"), client("s3")


def payload(script: str) -> str:
    request = {
        "TrainingJobName": "by-boto3",
        "RoleArn": role,
        "AlgorithmSpecification": {"TrainingImage": image, "TrainingInputMode": "File", "ContainerEntrypoint": ["sh", "-c", script]},
        "InputDataConfig": [{"ChannelName": "train", "DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": f"{storage}/data"}}}],
        "OutputDataConfig": {"S3OutputPath": f"{storage}/out"},
        "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 2, "VolumeSizeInGB": 1},
    }
    check(request, operation_model("CreateTrainingJob").input_shape, "the payload")
    return json.dumps(request)


def submit(name: str, queue: str, body: str, **more: Any) -> str:
    reply = batch.submit_service_job(jobName=name, jobQueue=queue, serviceJobType="SAGEMAKER_TRAINING", serviceRequestPayload=body, **more)
    return str(reply["jobArn"])


def refused(*args: str, **more: Any) -> bool:
    try:
        submit(*args, **more)
    except ClientError as error:
        return bool(error.response["Error"]["Code"] == "ClientException")
    return False


def wait(arn: str) -> Any:
    while (job := batch.describe_service_job(jobId=arn))["status"] not in ("SUCCEEDED", "FAILED"):
        time.sleep(0.1)
    return job


def read_stream(name: str) -> list[str]:
    lines: list[str] = []
    token: dict[str, str] = {}
    while True:
        page = logs.get_log_events(logGroupName=GROUP, logStreamName=name, startFromHead=True, **token)
        lines += [event["message"] for event in page["events"]]
        if token == {"nextToken": page["nextForwardToken"]}:
            return lines
        token = {"nextToken": page["nextForwardToken"]}


def names(**query: Any) -> list[str]:
    pages = batch.get_paginator("list_service_jobs").paginate(jobQueue="shares", **query)
    return [job["jobName"] for page in pages for job in page["jobSummaryList"]]


def run_a_job() -> None:
    s3.put_object(Bucket=bucket, Key=f"{prefix}/data/train.csv", Body=b"rows")
    script = 'echo "$(hostname) read $(cat /opt/ml/input/data/train/train.csv)"; echo x > /opt/ml/model/$(hostname)'
    job = wait(submit("by-boto3", "training", payload(script), clientToken="once", tags={"team": "a"}))
    assert job["status"] == "SUCCEEDED" and job["tags"] == {"team": "a"}, job
    name = job["latestAttempt"]["serviceResourceId"]["value"].split("training-job/")[1]
    streams = logs.describe_log_streams(logGroupName=GROUP, logStreamNamePrefix=name + "/")["logStreams"]
    assert [read_stream(s["logStreamName"]) for s in streams] == [["algo-1 read rows"], ["algo-2 read rows"]]
    model = s3.get_object(Bucket=bucket, Key=f"{prefix}/out/{name}/output/model.tar.gz")["Body"].read()
    with tarfile.open(fileobj=io.BytesIO(model)) as archive:
        assert sorted(archive.getnames()) == ["algo-1", "algo-2"]
    assert refused("by-boto3", "training", payload(script), clientToken="once")


def fail_and_retry() -> None:
    job = wait(submit("fails", "training", payload("exit 3"), retryStrategy={"attempts": 2}))
    assert job["status"] == "FAILED" and len(job["attempts"]) == 2 and job["statusReason"].endswith("exit code: 3"), job
    assert "ValidationException" in wait(submit("unchecked", "training", "{}"))["statusReason"]


def wait_in_a_queue() -> None:
    assert refused("no-share", "shares", "{}")
    assert refused("too-large", "training", " " * 10241)
    arns = [submit(f"waiting-{i}", "shares", payload("true"), shareIdentifier="a", schedulingPriority=0) for i in range(4)]
    batch.update_service_job(jobId=arns[2], schedulingPriority=5)
    batch.terminate_service_job(jobId=arns[3], reason="enough")
    front = batch.get_job_queue_snapshot(jobQueue="shares")["frontOfQueue"]["jobs"]
    assert [job["jobArn"] for job in front] == [arns[2], arns[0], arns[1]]
    assert names() == []
    assert names(jobStatus="FAILED") == ["waiting-3"]
    assert names(jobStatus="FAILED", filters=[{"name": "JOB_NAME", "values": ["WAITING*"]}]) == [f"waiting-{i}" for i in (3, 2, 1, 0)]
    queue = batch.describe_job_queues(jobQueues=["shares"])["jobQueues"][0]
    environments = batch.describe_service_environments(serviceEnvironments=[queue["serviceEnvironmentOrder"][0]["serviceEnvironment"]])
    assert environments["serviceEnvironments"][0]["capacityLimits"] == [{"capacityUnit": "NUM_INSTANCES", "maxCapacity": 1}]


run_a_job()
fail_and_retry()
wait_in_a_queue()
