"""Which of a sweep's jobs met the same task. Only those can be ranked against each other."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from evalkit.results.names import label, telling
from evalkit.results.sweep import Row


def is_of_the_env(key: str) -> bool:
    """Whether a swept setting says where a job plays, and not who plays."""
    return key in ("scenario", "swap_seats") or key.partition(".")[0] in ("env", "opponent")


def is_of_the_opponent(key: str) -> bool:
    return key.partition(".")[0] == "opponent"


def of_the_env(swept: Mapping[str, Any], but: str = "") -> dict[str, Any]:
    """Those of a job's swept settings that say where it plays."""
    return {key: value for key, value in swept.items() if is_of_the_env(key) and key != but}


def scenario_names(rows: Sequence[Row]) -> dict[str, str]:
    """By each row's folder, what tells its scenario from the others of its environment; "" if there are none."""
    by_env = defaultdict(list)
    for row in rows:
        by_env[row["env_id"]].append(row)
    names = {}
    for members in by_env.values():
        played = [row for row in members if row["status"] == "complete"]
        differing = _differing([row["env_settings"] for row in played])
        swept = telling([of_the_env(row["settings"]) for row in members])
        # A summary that doesn't say what each job played was ranked as one board.
        swept = swept if differing or any(row["metrics"] for row in played) else [{} for _ in members]
        typed = {r["folder"]: _typed(r, own) or "default" * any(swept) for r, own in zip(members, swept, strict=True)}
        tasks = defaultdict(set)
        for row in played:
            tasks[typed[row["folder"]]].add(json.dumps(row["env_settings"], sort_keys=True))
        for row in members:
            name = typed[row["folder"]]
            keys = differing if len(tasks[name]) > 1 else []
            rest = {key if is_of_the_env(key) else f"env.{key}": row["env_settings"].get(key) for key in keys}
            names[row["folder"]] = f"{name} {label(rest)}".strip()
    return names


def player_name(row: Row) -> str:
    """A job's name among others of the same scenario."""
    settings = {key: value for key, value in row["settings"].items() if not is_of_the_env(key)}
    return label(settings) or str(row["policy_path"])


def _differing(mappings: Sequence[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for each in mappings for key in each)
    return [key for key in keys if any(each.get(key) != mappings[0].get(key) for each in mappings)]


def _typed(row: Row, swept: Mapping[str, Any]) -> str:
    """The names of its scenario and its preset come first."""
    given = {**swept, **{key: value for key, value in row["settings"].items() if key == "scenario"}}
    return label({key: given[key] for key in ("scenario", "env", *given) if key in given})
