"""A generation of checkpoints in the one result format."""

from collections.abc import Sequence
from dataclasses import asdict

from evalkit._util.files import plain
from evalkit.jobs.evaluator import Job
from evalkit.metrics.summary import summarise
from evalkit.population.agents import Agents
from evalkit.population.budget import Played
from evalkit.population.scorer import Generation
from evalkit.results.result import Result, Timing


def agent_results(jobs: Sequence[Job], agents: Agents, scored: Generation, played: Played) -> list[Result]:
    """A result for each job, whose one record is the play that its fitness sums. Times are the whole population's."""
    provenance, results = agents.run.provenance, []
    for position, job in enumerate(jobs):
        numbers = {key: getattr(scored, key)[position] for key in ("fitness", "steps", "total_steps", "score")}
        entry = plain({"name": scored.names[position], **numbers, "test_returns": []})
        path = str(job.settings.policy.path)
        checkpoint, policy = agents.read[path]
        record = played.records.select(slice(position, position + 1))
        result = Result(
            status="complete",
            error=None,
            evaluator=job.settings.evaluator.name,
            details=entry,
            config=plain(asdict(job.settings)),
            versions=provenance["versions"],
            warnings=policy.warnings,
            gate=None,
            episodes_planned=1,
            env=provenance["env"],
            policy=checkpoint.describe(path, policy.assumptions),
            summary=summarise(record),
            timing=Timing(
                steps=entry["steps"],
                rollout_s=played.rollout_s,
                total_s=scored.log["elapsed_time"],
                policy_s=played.policy_s,
                env_s=played.env_s,
                overhead_s=played.rollout_s - played.policy_s - played.env_s,
                device=provenance["device"],
                backend=provenance["backend"],
                num_envs=len(jobs),
                workers=1,
                episodes_reused=0,
            ),
            episodes=record,
        )
        results.append(result)
    return results
