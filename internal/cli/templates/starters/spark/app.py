"""Adds the squares of 1 to 1000."""

from pyspark.sql import SparkSession

spark = SparkSession.builder.appName("squares").getOrCreate()
spark.sparkContext.setLogLevel("WARN")
total = spark.sparkContext.parallelize(range(1, 1001), 8).map(lambda n: n * n).sum()
print(f"sum={total}")
spark.stop()
