"""Drives the stand-in with Oracle's Python SDK. Prints the OCIDs of a job and a run that it leaves."""

import datetime
import io
import sys
from collections.abc import Callable
from typing import Any

import oci
from oci.data_science import models

COMPARTMENT = "ocid1.compartment.oc1..test"
PLACE = {"compartment_id": COMPARTMENT, "project_id": "ocid1.datascienceproject.oc1.iad.test"}
LOG_GROUP = "ocid1.loggroup.oc1.iad.test"
SCRIPT = b"""trap 'exit 143' TERM
if [ "$1" = wait ]; then sleep 600 & wait; fi
echo "hello from $WHO: $1"
exit 3
"""


def client(kind: Any, **changes: str) -> Any:
    config = oci.config.from_file(sys.argv[2]) | changes
    return kind(config, service_endpoint=sys.argv[1], retry_strategy=oci.retry.NoneRetryStrategy())


def refused(status: int, call: Callable[[], object]) -> None:
    try:
        call()
    except oci.exceptions.ServiceError as error:
        assert error.status == status and error.code, error
    else:
        raise AssertionError(f"no {status}")


def job_details(arguments: str) -> Any:
    return models.CreateJobDetails(
        display_name="from python",
        job_configuration_details=models.DefaultJobConfigurationDetails(
            environment_variables={"WHO": "the job"}, command_line_arguments=arguments
        ),
        job_infrastructure_configuration_details=models.ManagedEgressStandaloneJobInfrastructureConfigurationDetails(
            shape_name="VM.Standard2.4", block_storage_size_in_gbs=50
        ),
        job_log_configuration_details=models.JobLogConfigurationDetails(
            enable_logging=True, enable_auto_log_creation=True, log_group_id=LOG_GROUP
        ),
        **PLACE,
    )


def check_jobs() -> Any:
    science = client(oci.data_science.DataScienceClient)
    stranger = client(oci.data_science.DataScienceClient, user="ocid1.user.oc1..stranger")
    refused(401, lambda: stranger.list_jobs(COMPARTMENT))
    refused(400, lambda: science.create_job(job_details("a" * 4001)))
    refused(400, lambda: science.list_jobs(COMPARTMENT, limit=101))
    refused(404, lambda: science.get_job_run("ocid1.datasciencejobrun.oc1..none"))

    job = science.create_job(job_details("'a b'"), opc_retry_token="once").data
    assert science.create_job(job_details("'a b'"), opc_retry_token="once").data.id == job.id
    assert job.job_infrastructure_configuration_details.block_storage_size_in_gbs == 50

    def start(**override: object) -> Any:
        configuration = models.DefaultJobConfigurationDetails(**override)
        details = models.CreateJobRunDetails(job_id=job.id, job_configuration_override_details=configuration, **PLACE)
        return science.create_job_run(details).data

    def await_state(run: Any, state: str) -> Any:
        current = science.get_job_run(run.id)
        return oci.wait_until(science, current, "lifecycle_state", state, max_interval_seconds=1, max_wait_seconds=300).data

    refused(409, start)
    science.create_job_artifact(job.id, io.BytesIO(SCRIPT), content_disposition="attachment; filename=hello.sh")
    assert science.head_job_artifact(job.id).headers["content-length"] == str(len(SCRIPT))

    waiting, run = start(command_line_arguments="wait"), start(environment_variables={"WHO": "the run"})
    run = await_state(run, "FAILED")
    assert "exit code 3" in run.lifecycle_details and run.time_accepted <= run.time_finished, run
    listed = oci.pagination.list_call_get_all_results(science.list_job_runs, COMPARTMENT, job_id=job.id, limit=1).data
    assert [item.id for item in listed] == [run.id, waiting.id], listed

    refused(409, lambda: science.delete_job_run(waiting.id))
    science.cancel_job_run(waiting.id)
    await_state(waiting, "CANCELED")
    science.delete_job_run(waiting.id)
    return run


def check_logs(run: Any) -> None:
    group = client(oci.logging.LoggingManagementClient).get_log_group(LOG_GROUP).data
    scope = f"{group.compartment_id}/{LOG_GROUP}/{run.log_details.log_id}"
    search = client(oci.loggingsearch.LogSearchClient)

    def lines(days: int) -> list[str]:
        details = oci.loggingsearch.models.SearchLogsDetails(
            time_start=run.time_accepted,
            time_end=run.time_accepted + datetime.timedelta(days=days),
            search_query=f"SEARCH \"{scope}\" | WHERE source = '*{run.id}' | SORT BY datetime ASC",
        )
        return [result.data["logContent"]["data"]["message"] for result in search.search_logs(details).data.results]

    assert lines(1) == ["hello from the run: a b"], lines(1)
    refused(400, lambda: lines(15))


def check_objects() -> None:
    objects = client(oci.object_storage.ObjectStorageClient)
    bucket = ("space", "data")
    names = sorted(f"set/{i} é+%.txt" for i in range(20))
    for name in names:
        objects.put_object(*bucket, name, name.encode())
    refused(412, lambda: objects.put_object(*bucket, names[0], b"again", if_none_match="*"))
    listed = oci.pagination.list_call_get_all_results(objects.list_objects, *bucket, prefix="set/", fields="name,size").data
    assert [(item.name, item.size) for item in listed.objects] == [(name, len(name.encode())) for name in names], listed
    assert objects.list_objects(*bucket, delimiter="/").data.prefixes == ["set/"]
    assert objects.get_object(*bucket, names[0], range="bytes=4-").data.content == names[0].encode()[4:]
    objects.delete_object(*bucket, names[0])
    refused(404, lambda: objects.get_object(*bucket, names[0]))

    large = bytes(range(256)) * 10_000
    oci.object_storage.UploadManager(objects).upload_stream(*bucket, "large", io.BytesIO(large), part_size=1 << 20)
    assert objects.get_object(*bucket, "large").data.content == large


def main() -> None:
    run = check_jobs()
    check_logs(run)
    check_objects()
    print(run.job_id, run.id)


if __name__ == "__main__":
    main()
