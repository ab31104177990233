"""A plugin's ``measure`` and ``view`` as an evaluator."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

from evalkit._util.errors import EvalkitError, InputError, RunError, describe_exception
from evalkit._util.files import plain
from evalkit.core.blocks import Block, Heading, Table
from evalkit.core.episodes import Episodes
from evalkit.evaluators import reward
from evalkit.execution.evaluation import Evaluation
from evalkit.results.numbers import Data
from evalkit.results.result import Result
from evalkit.rollout.plan import Plan
from evalkit.settings.marks import CHANGES_RECORDS, marked
from evalkit.settings.parsing import dotted, merge, nested, parse
from evalkit.settings.run import RunSettings


def run(name: str, measure: Callable[..., Any], evaluation: Evaluation) -> Result:
    result: Result = reward.ENTRY.run(evaluation)
    warnings = list(result.warnings)

    def play(**changes: Any) -> Episodes:
        if not changes:
            return result.episodes.select(result.episodes.index >= 0)  # a copy
        data = {key: getattr(evaluation.settings, key) for key in ("env", "policy", "device", "deterministic")}
        data = {key: asdict(value) if key != "deterministic" else value for key, value in data.items()}
        for key, value in changes.items():
            if key.partition("__")[0] not in marked(RunSettings, CHANGES_RECORDS):
                raise InputError(
                    f"the evaluator {name} cannot play with another {key}", "It may change env and policy."
                )
            data = merge(data, nested(key.replace("__", "."), value))
        changed = parse(RunSettings, data)
        settings = replace(evaluation.settings, **{key: getattr(changed, key) for key in data})
        digest = hashlib.sha256(json.dumps(plain(changes), sort_keys=True).encode()).hexdigest()[:8]
        variant = evaluation.variant(f"{name}-{digest}", settings, evaluation.spec.model)
        episodes = variant.play(Plan(result.episodes.index, result.episodes.env_seed))
        warnings.extend(variant.provenance["warnings"])
        return episodes

    try:
        found = plain(measure(play, evaluation.settings.evaluator))
    except EvalkitError:
        raise
    except Exception as error:
        raise RunError(f"the evaluator {name} raised {describe_exception(error)}", code="plugin") from error
    return replace(result, details=result.details | {name: found}, warnings=list(dict.fromkeys(warnings)))


def view(name: str, show: Callable[[Any], Any] | None, details: Data) -> Iterator[Block]:
    yield from reward.ENTRY.view(details)
    yield Heading(name)
    if show is None:
        yield Table(["", "Value"], [[key, str(value)] for key, value in dotted({name: details[name]}).items()])
        return
    try:
        blocks = [
            replace(block, rows=[list(map(str, row)) for row in block.rows]) if isinstance(block, Table) else str(block)
            for block in show(details[name])
        ]
    except Exception as error:
        raise RunError(f"the view of {name} raised {describe_exception(error)}", code="plugin") from error
    yield from blocks
