"""A plugin's ``measure`` and ``view`` as an evaluator."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

from evalkit._util.errors import EvalkitError, InputError, RunError, describe_exception
from evalkit._util.files import plain
from evalkit.core import plugins
from evalkit.core.blocks import Block, Heading, Table
from evalkit.core.episodes import Episodes
from evalkit.evaluators import reward
from evalkit.execution.evaluation import Evaluation
from evalkit.execution.spec import RunSpec
from evalkit.results.numbers import Data
from evalkit.results.result import Result
from evalkit.rollout.plan import Plan
from evalkit.settings.marks import CHANGES_RECORDS, marked
from evalkit.settings.parsing import dotted, merge, parse
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings


def run(name: str, measure: Callable[..., Any], evaluation: Evaluation) -> Result:
    result: Result = reward.ENTRY.run(evaluation)
    warnings, before = list(result.warnings), evaluation.settings.others

    def play(**changes: Any) -> Episodes:
        if not changes:
            return result.episodes.select(result.episodes.index >= 0)  # a copy
        for key in {key.partition("__")[0] for key in changes} - set(marked(RunSettings, CHANGES_RECORDS)):
            raise InputError(f"the evaluator {name} cannot play with another {key}", "It may change env and policy.")
        given, own = from_keywords(dict, changes), asdict(evaluation.settings)
        # A group that is named anew keeps nothing of the run's.
        changed = parse(
            RunSettings, merge({key: own[key] for key in given if not isinstance(changes.get(key), str)}, given)
        )
        settings = replace(evaluation.settings, **{key: getattr(changed, key) for key in given})
        model = None if "path" in given.get("policy", {}) else evaluation.spec.model
        env = None if "id" in given.get("env", {}) else evaluation.spec.env
        digest = hashlib.sha256(json.dumps(plain(changes), sort_keys=True).encode()).hexdigest()[:8]
        others = {
            key: own for key, own in evaluation.spec.others.items() if settings.others.get(key) == before.get(key)
        }
        variant = evaluation.variant(f"{name}-{digest}", RunSpec(settings, model, env, others=others))
        episodes = variant.play(Plan(result.episodes.index, result.episodes.env_seed))
        warnings.extend(variant.provenance["warnings"])
        return episodes

    try:
        found = plain(measure(play, evaluation.settings.evaluator))
    except EvalkitError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"the evaluator {name} raised {describe_exception(error)}", code="plugin") from error
    return replace(result, details=result.details | {name: found}, warnings=list(dict.fromkeys(warnings)))


def view(name: str, show: Callable[[Any], Any] | None, details: Data) -> Iterator[Block]:
    yield from reward.ENTRY.view(details)
    yield Heading(name)
    try:
        shown = _listed(name, details[name]) if show is None else show(details[name])
        yield from [*map(_checked, [shown] if isinstance(shown, str | Table) else shown)]
    except (Exception, SystemExit) as error:  # the numbers stand, and so does the rest of a report
        plugins.complain(name, f"The view of the evaluator {name} failed", error)
        yield f"Its view failed with {describe_exception(error)}, so here are its details."
        yield _listed(name, details.get(name))


def _listed(name: str, found: Any) -> Table:
    return Table(["", ""], [[key, str(value)] for key, value in dotted({name: found}).items()], text_columns=2)


def _checked(block: Any) -> Block:
    if not isinstance(block, Table):
        return str(block)
    rows = [[str(cell) for cell in row] for row in block.rows]
    if any(len(row) != len(block.headings) for row in rows):
        raise ValueError("a table needs a cell in each row for each heading")
    return replace(block, headings=list(map(str, block.headings)), rows=rows)
