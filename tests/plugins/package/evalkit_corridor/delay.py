from dataclasses import dataclass

import evalkit


@dataclass(frozen=True)
class DelaySettings(evalkit.EvaluatorSettings):
    steps: int = 2


def measure(play, settings):
    prompt, late = play(), play(env__perturb__action_delay=settings.steps)
    return {"steps": settings.steps, "worse": (late.returns < prompt.returns).sum(), "episodes": len(late)}


def view(found):
    yield evalkit.Table(["Delay", "Episodes", "Worse"], [[found["steps"], found["episodes"], found["worse"]]])
    yield "A delay hurts." if found["worse"] else "No episode got worse."
