"""Runs the hyp command without its telemetry, which has no switch and would call AWS."""

from sagemaker.hyperpod.common.telemetry import telemetry_logging

telemetry_logging._send_telemetry_request = lambda *args, **kwargs: None

if __name__ == "__main__":
    from sagemaker.hyperpod.cli.hyp_cli import cli

    cli()
