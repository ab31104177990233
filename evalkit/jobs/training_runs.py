"""Which of a sweep's checkpoints belong to one training run, and at which step each was saved."""

from collections import defaultdict
from collections.abc import Sequence

from evalkit._util.wording import listed
from evalkit.jobs.evaluator import Job
from evalkit.jobs.step_names import Place, places
from evalkit.results.sweep import CHECKPOINT_KEYS, Row, checkpoint_of, settings_name


def group_runs(
    jobs: Sequence[Job], rows: Sequence[Row], warnings: list[str], *, are_series: bool
) -> list[tuple[str, list[Row]]]:
    """Each run's name, and its complete rows by ascending step, those with no known step last.

    This fills in the rows' ``step``, and in an experiment their ``run``. Where no pattern says what a run is,
    each checkpoint is one, unless they ``are_series``: then their paths tell.
    """
    by_path = places(list(dict.fromkeys(job.checkpoint for job in jobs)))
    groups: dict[tuple[str, object, object], list[tuple[Row, int | None]]] = defaultdict(list)
    for job, row in zip(jobs, rows, strict=True):
        labels, guessed = job.labels, by_path[job.checkpoint]
        place = Place(labels.run or (guessed.run if are_series else job.checkpoint), guessed.step)
        if job.by_method:
            row["run"] = place.run
        if row["status"] == "complete":
            named = f"{labels.method} run {place.run}" if labels.run else place.run
            key = next((key for key in reversed(CHECKPOINT_KEYS) if key in job.swept), "policy")
            name = settings_name({k: v for k, v in job.swept.items() if k != key} | {"policy": named})
            groups[name, labels.env, row["env_id"]].append((row, place.step if labels.step is None else labels.step))
        elif row["step"] is None and job.by_method:
            row["step"] = place.step
    runs = []
    for (name, _, _), members in groups.items():
        if are_series or len(members) > 1:
            _settle_steps(members, warnings)
        ordered = sorted((row for row, _ in members), key=lambda row: (row["step"] is None, row["step"] or 0))
        runs.append((name, ordered))
    return runs


def _settle_steps(named: list[tuple[Row, int | None]], warnings: list[str]) -> None:
    """Give each row the step that its file records, or else the one in its name."""
    both = {(row["step"], step) for row, step in named if row["step"] is not None and step is not None}
    # Stable-Baselines3 starts its count again on each call of learn, unless it is told not to.
    restarts = len({recorded for recorded, _ in both}) < len(both)
    if restarts:
        warnings.append(
            f"Differently numbered checkpoints beside {named[0][0]['policy_path']} record the same step, "
            "so their steps were taken from their names."
        )
    for row, step in named:
        if restarts or row["step"] is None:
            row["step"] = step
    if unknown := [checkpoint_of(row) for row, _ in named if row["step"] is None]:
        warnings.append(
            f"No step is known for {listed(unknown)}: scored, but left off the curve. "
            "Put the step in the name, as in model_step_5000.pt."
        )
