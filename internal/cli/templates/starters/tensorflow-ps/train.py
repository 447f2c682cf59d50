"""Has the workers add 1 to 20 to a variable that lives on the parameter server."""

import tensorflow as tf

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if resolver.task_type != "chief":
    server = tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc")
    server.join()

strategy = tf.distribute.ParameterServerStrategy(resolver)
with strategy.scope():
    total = tf.Variable(0, dtype=tf.int64)

add = tf.function(lambda n: total.assign_add(n))
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
for number in range(1, 21):
    coordinator.schedule(add, args=(tf.constant(number, tf.int64),))
coordinator.join()
print(f"sum={total.numpy()} on {total.device}")
