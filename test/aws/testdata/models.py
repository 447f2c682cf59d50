"""Holds JSON to botocore's models. As a program, it checks the requests on standard input."""

import functools
import json
import re
import sys
from typing import Any

import botocore.session
from botocore.validate import validate_parameters


@functools.cache
def operation_model(name: str) -> Any:
    service = {
        "CreateTrainingJob": "sagemaker",
        "GetLogEvents": "logs",
        "DescribeLogStreams": "logs",
        "GetServiceQuota": "service-quotas",
    }.get(name, "batch")
    return botocore.session.get_session().get_service_model(service).operation_model(name)


def check(value: Any, shape: Any, where: str) -> None:
    validate_parameters(value, shape)
    check_constraints(value, shape, where)


def check_constraints(value: Any, shape: Any, where: str) -> None:
    """Checks the maximums, patterns and enums, which botocore leaves to the service."""
    limits = shape.metadata
    size = value if isinstance(value, (int, float)) else len(value)
    assert size <= limits.get("max", size), f"{where} is over {limits['max']}"
    if shape.type_name == "structure":
        for name, member in value.items():
            check_constraints(member, shape.members[name], f"{where}.{name}")
    elif shape.type_name == "list":
        for item in value:
            check_constraints(item, shape.member, f"{where}[]")
    elif shape.type_name == "map":
        for key, item in value.items():
            check_constraints(key, shape.key, f"a key of {where}")
            check_constraints(item, shape.value, f"{where}.{key}")
    elif shape.type_name == "string":
        assert not shape.enum or value in shape.enum, f"{where} cannot be {value!r}"
        pattern = limits.get("pattern")
        # Python has no \p{...} classes.
        if pattern and "\\p{" not in pattern:
            assert re.fullmatch(pattern, value), f"{where} {value!r} does not match {pattern}"


def main() -> None:
    requests = json.load(sys.stdin)
    assert any(r["operation"] == "SubmitServiceJob" for r in requests), "nothing was submitted"
    for request in requests:
        name, body = request["operation"], request["body"]
        check(body, operation_model(name).input_shape, name)
        if name == "SubmitServiceJob":
            check(json.loads(body["serviceRequestPayload"]), operation_model("CreateTrainingJob").input_shape, "the payload")


if __name__ == "__main__":
    main()
