"""Reports which replicas ran the tasks of a barrier stage, which needs both at once."""

import os

from pyspark.sql import SparkSession

spark = SparkSession.builder.config("spark.scheduler.barrier.maxConcurrentTasksCheck.interval", "1s").config(
    "spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures", "200"
).getOrCreate()
stage = spark.sparkContext.parallelize(range(2), 2).barrier().mapPartitions(lambda _: [os.environ["STINT_RANK"]])
print(f"ranks={sorted(stage.collect())}")
spark.stop()
