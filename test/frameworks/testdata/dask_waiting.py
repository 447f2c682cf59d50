"""Computes on the job's Dask cluster once the file that it is given exists."""

import os
import sys
import time

from distributed import Client

if __name__ == "__main__":
    with Client() as client:
        client.wait_for_workers(2)
        print("cluster-at", client.scheduler.address)
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.1)
        print(f"sum={client.submit(sum, client.map(abs, range(100))).result()} workers={len(client.nthreads())}")
