"""Fits a weight to the mean of the processes' data: 1, 2 and so on."""

import jax
import jax.numpy as jnp

jax.distributed.initialize()


def step(weight: jax.Array, y: jax.Array) -> jax.Array:
    gradient = jax.grad(lambda w: (w - y) ** 2)(weight)
    return weight - 0.2 * jax.lax.pmean(gradient, "devices")


train = jax.pmap(step, axis_name="devices")
weights = jnp.zeros(jax.local_device_count())
data = jnp.full_like(weights, jax.process_index() + 1)
for _ in range(30):
    weights = train(weights, data)
print(f"weight={weights[0]:.2f} processes={jax.process_count()}")
