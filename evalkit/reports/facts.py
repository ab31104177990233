"""Every warning, assumption, file and version behind a report. What many runs share is said once."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from evalkit._util.wording import listed
from evalkit.core.blocks import Block, Table
from evalkit.reports.document import Document
from evalkit.results.causes import by_warning
from evalkit.results.result import Result

_OPEN_WARNINGS = 4


class RunFacts:
    """Collects the facts of any number of runs, and keeps none of their episodes."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._warned: list[tuple[str, str]] = []
        self._facts: dict[str, dict[tuple[str, ...], list[str]]] = defaultdict(lambda: defaultdict(list))

    def warn(self, name: str, warnings: Iterable[str]) -> None:
        """Note the warnings of a run, or of a whole sweep."""
        self._warned += [(name, warning) for warning in warnings]

    def note(self, name: str, result: Result) -> None:
        """Note all of a run's facts but its warnings."""
        self._names.add(name)
        policy, baseline = result.policy, result.details.get("baseline")
        assumptions, policies = policy["assumptions"], [policy, *policy.get("others", {}).values()]
        if baseline:
            assumptions = [*assumptions, *(f"Baseline: {text}" for text in baseline["policy"]["assumptions"])]
            policies.append(baseline["policy"])
        self._note("Assumption", name, ((text,) for text in assumptions))
        played = {f"env.{key}": value for key, value in result.env.items()} | {
            "deterministic": result.config["deterministic"],
            "policy.format": policy["format"],
            "device": result.timing["device"],
            "backend": result.timing["backend"],
        }
        self._note("As played", name, ((key, _text(value)) for key, value in played.items() if value not in ([], {})))
        self._note("Package", name, result.versions.items())
        for each in policies:
            files = {each["path"]: each["sha256"], **each["side_files"]}
            self._note("File", name, ((path, digest) for path, digest in files.items() if digest))

    def add_warnings(self, document: Document) -> None:
        """Add their section, if there are any."""
        rows = [[warning, whom] for whom, warning in by_warning(self._warned, len(self._names), "runs")]
        is_shared = all(whom == "every run" or {whom} == self._names for _, whom in rows)
        blocks: list[Block] = [text for text, _ in rows] if is_shared else [Table(["Warning", "Runs"], rows, 2)]
        document.add(f"Warnings ({len(rows):,})", blocks, folded=len(rows) > _OPEN_WARNINGS)

    def add_rest(self, document: Document) -> None:
        """Add the assumptions, and all else that a repeat must match."""
        document.add("Assumptions", [*self._sentences("Assumption")])
        files = Table(["File", "SHA-256"], list(self._facts["File"]), text_columns=2)
        tables = [self._table(["As played", "Value"]), self._table(["Package", "Version"]), files]
        document.add("Settings, versions and files", tables, folded=True)

    def _note(self, kind: str, name: str, facts: Iterable[tuple[str, ...]]) -> None:
        for fact in facts:
            self._facts[kind][fact].append(name)

    def _sentences(self, kind: str) -> Iterator[Block]:
        if self._is_shared(kind):
            yield from (text for (text,) in self._facts[kind])
        else:
            yield self._table([kind])

    def _table(self, headings: list[str]) -> Table:
        """The facts of the kind that the first heading names, and whose they are unless they are everyone's."""
        facts = self._facts[headings[0]]
        if self._is_shared(headings[0]):
            return Table(headings, list(facts), len(headings))
        order = {key: position for position, key in enumerate(dict.fromkeys(fact[0] for fact in facts))}
        rows = [[*fact, "all" if set(names) == self._names else listed(names)] for fact, names in facts.items()]
        return Table([*headings, "Runs"], sorted(rows, key=lambda row: order[row[0]]), len(headings) + 1)

    def _is_shared(self, kind: str) -> bool:
        return all(set(names) == self._names for names in self._facts[kind].values())


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
