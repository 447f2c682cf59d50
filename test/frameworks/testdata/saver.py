"""Takes longer to save on SIGTERM than launchers wait by themselves, and counts the signals."""

import os
import signal
import sys
import time

if "OMPI_COMM_WORLD_RANK" in os.environ or "PMI_RANK" in os.environ:
    from mpi4py import MPI  # noqa: F401

signals: list[int] = []
signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
print("ready")
while not signals:
    time.sleep(0.05)
time.sleep(3)
print(f"saved after {len(signals)} SIGTERM")
sys.exit(0)
