"""Adds the squares of 1 to 1000 on the job's Dask cluster."""

import os

from distributed import Client


def square(n: int) -> int:
    return n * n


def main() -> None:
    with Client() as client:  # Reads the scheduler's address and the job's certificate from the environment.
        client.wait_for_workers(int(os.environ["STINT_NODES"]))
        total = client.submit(sum, client.map(square, range(1, 1001))).result()
        print(f"sum={total} workers={len(client.nthreads())}")


if __name__ == "__main__":
    main()
