"""Fits a weight to the mean of the replicas' data: 1, 2 and so on."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()  # Reads TF_CONFIG.
with strategy.scope():
    weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)


def step() -> None:
    y = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group + 1, tf.float32)
    with tf.GradientTape() as tape:
        loss = tf.square(weight - y)
    weight.assign_sub(0.2 * tape.gradient(loss, weight))


train = tf.function(lambda: strategy.run(step))
for _ in range(30):
    train()
print(f"weight={weight.numpy():.2f} processes={strategy.num_replicas_in_sync}")
