"""Plain data with no layers in it. It plays if it is a table over the environment's states."""

from pathlib import Path
from typing import Any

from gymnasium import spaces

from evalkit._util.errors import Notice
from evalkit._util.wording import listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats.arrays import functions, tables
from evalkit.checkpoints.formats.arrays.contents import Contents
from evalkit.checkpoints.formats.recipes import cannot_sample
from evalkit.checkpoints.names import is_env_id
from evalkit.policies.policy import Policy
from evalkit.policies.task import Task
from evalkit.settings.policy import PolicySettings


def read(payload: Any, path: Path, settings: PolicySettings) -> Checkpoint | None:
    """None unless it holds a table or a matrix."""
    contents = Contents(payload, path)
    table = contents.table()
    if table is None and not any(each.value.ndim == 2 for each in contents.arrays):
        return None

    def build(task: Task) -> Policy:
        states = tables.states_of(task.observation_space)
        if table is None or states is None or not isinstance(task.action_space, spaces.Discrete):
            raise functions.refusal(contents, table, task, settings)
        policy = tables.table_policy(table.value, states, task)
        if not task.deterministic:
            raise cannot_sample(path)
        if others := contents.others_like(table):
            text = f"Only {table.way} of {path.name} is played, though {listed(others)} has the same form."
            hint = "If the agent acts on several tables, as in double Q-learning, save their sum and give that."
            policy.warnings.append(Notice("unused_weights", f"{text} {hint}"))
        return policy

    if table is None:
        return Checkpoint(format="arrays", build=build, architecture="arrays that name no layers")
    shape = (len(table.value),) if isinstance(table.value, dict) else table.value.shape
    described = f"table of {' x '.join(map(str, shape))} entries"
    rows = table.value.values() if isinstance(table.value, dict) else [table.value]
    count = sum(len(row) if isinstance(row, dict | list | tuple) else getattr(row, "size", 1) for row in rows)
    env = _recorded_env(payload)
    return Checkpoint(format="q_table", build=build, env=env, architecture=described, parameters=count)


def _recorded_env(saved: Any) -> dict[str, Any]:
    """As in the dict of Hugging Face's Deep RL course."""
    if not (isinstance(saved, dict) and is_env_id(saved.get("env_id"))):
        return {}
    env = {"id": saved["env_id"]}
    kwargs = {"map_name": saved.get("map_name"), "is_slippery": saved.get("slippery")}
    kwargs = {key: value for key, value in kwargs.items() if isinstance(value, str | bool)}
    return env | ({"kwargs": kwargs} if kwargs and env["id"].startswith("FrozenLake") else {})
