"""Hands an environment or a loaded checkpoint to TorchRL's own loops."""

from collections.abc import Callable

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.envs import Compose, EnvBase, StepCounter, Transform, TransformedEnv

from evalkit._util.errors import InputError
from evalkit.envs.backend import Backend
from evalkit.envs.backends.gymnasium.torchrl_env import Entries
from evalkit.envs.opening import open_env
from evalkit.execution.load import load
from evalkit.execution.spec import RunSpec
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.rollout.isolation import isolated
from evalkit.rollout.plan import Plan
from evalkit.settings.run import RunSettings
from evalkit.tensors.tensordicts import action_keys, observation_keys, read_tree, write_tree


class Actor(TensorDictModuleBase):
    """A loaded policy that takes TensorDicts of any batch shape. ``entries`` are those of the caller's environment."""

    def __init__(self, policy: NetworkPolicy, entries: Entries | None, make_env: Callable[[], EnvBase]) -> None:
        super().__init__()
        self.policy, self._entries, self.make_env = policy, entries, make_env
        self.in_keys, self.out_keys = entries.keys() if entries else (policy.in_keys, policy.out_keys)
        self._remembers = bool(policy.initial_memory(1).keys() - {"hidden"})

    def make_tensordict_primer(self) -> Transform:
        return self.policy.make_tensordict_primer()

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        task, flat = self.policy.task, tensordict.reshape(-1)
        if self._remembers and "memory" not in flat:  # TorchRL would drop it between steps
            raise InputError(
                "this policy has a memory, and the environment does not carry it",
                "Use the policy's make_env(), or append its make_tensordict_primer() to your own environment.",
            )
        own = flat.select("is_init", "memory", "action_mask", *([] if self._entries else self.in_keys), strict=False)
        if self._entries:
            write_tree(own, observation_keys(task.observation_space), self._entries.observation(flat))
        acted = self.policy(own).reshape(tensordict.batch_size).to(tensordict.device or "cpu")
        if self._entries:
            self._entries.write_action(tensordict, read_tree(acted, action_keys(task.action_space)))
        else:
            tensordict.update(acted.select(*self.out_keys))
        return tensordict.update(acted.select("next", strict=False))


def env_for(spec: RunSpec) -> EnvBase:
    settings = spec.settings
    if spec.env is None and settings.env.id is None:
        raise InputError("neither an environment nor a policy was given")
    with isolated():
        backend = open_env(settings.env, spec.env, num_envs=_slots(settings))
    return _as_torchrl(backend, settings, [])


def actor_for(spec: RunSpec) -> Actor:
    run = load(spec)
    if not isinstance(policy := run.policy, NetworkPolicy) or policy.keeps_state:
        raise InputError("a TensorDict cannot carry the state that this policy keeps in its own objects")

    def make_env() -> EnvBase:
        primers = [policy.make_tensordict_primer()] if policy.initial_memory(1).keys() - {"hidden"} else []
        return _as_torchrl(run.backend, spec.settings, primers, has_masks=policy.needs_mask)

    return Actor(policy, Entries(spec.env) if isinstance(spec.env, EnvBase) else None, make_env)


def _slots(settings: RunSettings) -> int:
    return 1 if settings.num_envs == "auto" else settings.num_envs


def _as_torchrl(backend: Backend, settings: RunSettings, more: list[Transform], has_masks: bool = False) -> EnvBase:
    """Its resets take the seeds of the run's episodes, in order."""
    if backend.info["seeding"] == "batch":
        raise InputError(
            f"{backend.info['id']} has one seed for all its rows, and TorchRL resets a row at a time",
            "Use it as it is, or in TorchRL's own wrapper for it. to_torchrl(env, policy) still gives the policy.",
        )
    if backend.traits.one_instance and not backend.traits.is_simulator and _slots(settings) > 1:
        raise InputError("one live environment can play only one episode at a time", "Pass a function that makes it.")
    env = backend.batch(_slots(settings))
    env.set_seed(int(Plan.of_run(settings.seed or 0, 1).env_seed[0]))
    env.queue_seeds(settings.env_seeds or ())
    if has_masks:
        env.show_action_masks()
    cap = [StepCounter(backend.info["max_steps"])] if backend.info["max_steps"] else []
    return TransformedEnv(env, Compose(*cap, *more))
