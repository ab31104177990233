"""gymnax's steps per second on one job, with compiling and without. It has a process of its own, as JAX can't fork.

The job is one jitted loop over all episodes, which goes on until the last has ended. Only their own steps count.
"""

import json
import subprocess
import sys
from time import perf_counter

_latest = {}


def gymnax(agent, episodes, compiled):
    """One process gives both figures, so ask for the cold one first."""
    if not compiled or agent.env_id not in _latest:
        layers = [*agent.model.policy.mlp_extractor.policy_net[::2], agent.model.policy.action_net]
        job = {
            "id": agent.env_id,
            "episodes": episodes,
            "layers": [(x.weight.tolist(), x.bias.tolist()) for x in layers],
        }
        if agent.statistics is not None:
            job["moments"] = agent.statistics.mean.tolist(), ((agent.statistics.var + 1e-8) ** 0.5).tolist()
        ran = subprocess.run(
            [sys.executable, __file__], input=json.dumps(job), capture_output=True, text=True, check=True
        )
        _latest[agent.env_id] = json.loads(ran.stdout)
    return _latest[agent.env_id][compiled]


def main():
    import gymnax
    import jax
    import jax.numpy as jnp

    job = json.load(sys.stdin)
    env, params = gymnax.make(job["id"])
    layers = [(jnp.array(weight).T, jnp.array(bias)) for weight, bias in job["layers"]]
    mean, scale = map(jnp.array, job.get("moments", (0.0, 1.0)))

    def step(carried):
        key, observation, state, running, steps = carried
        features = ((observation - mean) / scale).clip(-10, 10)
        for weight, bias in layers[:-1]:
            features = jnp.tanh(features @ weight + bias)
        action = (features @ layers[-1][0] + layers[-1][1]).argmax(1)
        key, own = jax.random.split(key)
        observation, state, _, ended, _ = jax.vmap(env.step_env, (None, 0, 0, None))(own, state, action, params)
        return key, observation, state, running & ~ended & (state.time < params.max_steps_in_episode), steps + running

    @jax.jit
    def play(key):
        started = jax.vmap(env.reset, (0, None))(jax.random.split(key, job["episodes"]), params)
        first = key, *started, jnp.ones(job["episodes"], bool), jnp.zeros(job["episodes"], int)
        return jax.lax.while_loop(lambda carried: carried[3].any(), step, first)[4].sum()

    rates = []
    for seed in range(2):
        started = perf_counter()
        rates.append(int(play(jax.random.key(seed))) / (perf_counter() - started))
    print(json.dumps(rates))


if __name__ == "__main__":
    sys.path.pop(0)  # this folder's modules have common names
    main()
