import tensorflow as tf
from report import finish

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank = strategy.cluster_resolver.task_id
total = strategy.reduce("SUM", strategy.run(lambda: tf.constant(rank + 1.0)), axis=None)
finish(rank, strategy.num_replicas_in_sync, float(total))
