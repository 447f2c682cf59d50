# A PySpark application on a standalone cluster of two nodes
# It needs Spark or the pyspark package, and Java.
name: spark
framework: spark        # a master on the first node, a worker on each, then spark-submit
nodes: 2
procsPerNode: 1         # each worker's cores; by default the job's cpus, or all of the node's
command: [app.py]       # or [spark-submit, --class, Main, app.jar]
