import os

from pyspark import SparkContext
from report import finish

context = SparkContext()
assert context.master.startswith("k8s://"), context.master
total = context.parallelize([0, 1], 2).map(lambda rank: rank + int(os.environ["FIRST"])).sum()
context.stop()
finish(0, 1, total)
