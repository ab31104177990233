"""Quirks of the simulators behind stock environments."""

from collections.abc import Iterator
from contextlib import contextmanager

from gymnasium.envs.registration import EnvSpec


@contextmanager
def quiet_construction(spec: EnvSpec) -> Iterator[None]:
    """Silence MuJoCo's remarks on stock models, which it prints, and logs to a file, for every instance."""
    if not str(spec.entry_point).startswith(("gymnasium.envs.mujoco", "evalkit.envs.benchmarks.")):
        yield
        return
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
