"""Computes on the job's Spark cluster once the file that it is given exists."""

import os
import sys
import time

from pyspark import SparkContext

if __name__ == "__main__":
    with SparkContext() as spark:
        numbers = spark.parallelize(range(100), 4)
        numbers.count()  # By now an executor listens too.
        print("cluster-at", spark.master)
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.1)
        print(f"sum={numbers.sum()}")
