"""The ways in which people keep a controller's state. Each is the source of a module whose ``make`` gives a policy."""

HEAD = """
import collections, ctypes, dataclasses, functools, itertools, queue, random, threading, types
import numpy as np, torch


def push(observation, memory):
    return np.float32([np.clip(-observation[0] - 0.25 * memory, -1, 1)])
"""


def _object(setup, update, memory, head="class Agent:"):
    return f"""
{head}
    def __init__(self):
        {setup}
    def __call__(self, o):
        {update}
        return push(o, {memory})
make = Agent
"""


def _function(before, update, memory, arguments="o"):
    return f"""
{before}
def act({arguments}):
    {update}
    return push(o, {memory})
def make():
    return act
"""


def _module(setup, update, memory, made="Net()"):
    return f"""
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        {setup}
    def forward(self, o):
        {update}
        return (-o[:, :1] - 0.25 * {memory}).clamp(-1, 1)
def make():
    return {made}
"""


_ADD = " += float(o[0])"
_BUFFER = "self.register_buffer('sum', torch.zeros(1, 1))"
POLICIES = {
    "stateless": _function("", "", "0"),
    "attribute": _object("self.sum = 0.0", "self.sum" + _ADD, "self.sum"),
    "attribute made late": _object("pass", "self.sum = getattr(self, 'sum', 0.0) + float(o[0])", "self.sum"),
    "slots": _object("self.sum = 0.0", "self.sum" + _ADD, "self.sum", "class Agent:\n    __slots__ = ('sum',)"),
    "class attribute": _object("pass", "Agent.sum" + _ADD, "Agent.sum", "class Agent:\n    sum = 0.0"),
    "helper": _object("self.h = types.SimpleNamespace(sum=0.0)", "self.h.sum" + _ADD, "self.h.sum"),
    "array in place": _object("self.sum = np.zeros(2)", "self.sum += o", "self.sum[0]"),
    "view of an array": _object("self.all = np.zeros(4); self.part = self.all[:2]", "self.part += o", "self.all[0]"),
    "large array": _object("self.map = np.zeros(10**5)", "self.map[7]" + _ADD, "self.map[7]"),
    "history": _object("self.seen = []", "self.seen.append(o)", "sum(each[0] for each in self.seen)"),
    "window": _object("self.seen = collections.deque(maxlen=3)", "self.seen.append(o)", "self.seen[0][0]"),
    "counter": _object("self.n = collections.Counter()", "self.n[o[0] > 0] += 1", "self.n[True] / 4"),
    "step count": _object("self.t = 0", "self.t += 1", "self.t % 3"),
    "step count under a lock": _object(
        "self.t, self.lock = 0, threading.Lock()", "with self.lock: self.t += 1", "self.t"
    ),
    "latch set late": _object("self.hot = False", "self.hot = self.hot or 0.35 < o[1] < 0.55", "3 * self.hot"),
    "chunks": _object("self.plan = []", "self.plan = self.plan or [o[0], 1, -1]", "self.plan.pop()"),
    "queue": _object("self.q = queue.Queue(); self.q.put(0.0)", "self.q.put(float(o[0]))", "self.q.get()"),
    "iterator": _object("self.gait = itertools.cycle([1, 0, -2, 0, 1])", "", "next(self.gait)"),
    "seeded generator": _object("self.rng = np.random.default_rng(3)", "", "self.rng.normal()"),
    "seeded by python": _object("self.rng = random.Random(2029)", "", "self.rng.random()"),
    "edits its observation": _object("self.sum = 0.0", "o *= 2; self.sum" + _ADD, "self.sum"),
    "global": _function("total = 0.0", "global total; total" + _ADD, "total"),
    "global by name": _function("", "globals()['t'] = globals().get('t', 0) + 1", "globals()['t'] % 3"),
    "global dict": _function("STATE = {'sum': 0.0}", "STATE['sum']" + _ADD, "STATE['sum']"),
    "default argument": _function("", "seen.append(float(o[0]))", "sum(seen)", "o, seen=[]"),
    "function attribute": _function("", "act.t = getattr(act, 't', 0) + 1", "act.t % 3"),
    "cached helper": _function("@functools.cache\ndef state(): return [0.0]", "state()[0]" + _ADD, "state()[0]"),
    "thread local": _function("LOCAL = threading.local()", "LOCAL.t = getattr(LOCAL, 't', 0) + 1", "LOCAL.t % 3"),
    "buffer": _module(_BUFFER, "self.sum += o[:, :1]", "self.sum"),
    "buffer replaced": _module(_BUFFER, "self.sum = self.sum + o[:, :1]", "self.sum"),
    "module attribute": _module("self.h = None", "self.h = o[:, :1] + (0 if self.h is None else self.h)", "self.h"),
    "parameter": _module("self.w = torch.nn.Parameter(torch.zeros(1, 1))", "self.w.data += o[:1, :1]", "self.w"),
    "scripted": _module(_BUFFER, "self.sum = self.sum + o[:, :1]", "self.sum", "torch.jit.script(Net())"),
    "model loaded on first use": _function(
        "NET = None",
        "global NET; NET = NET or torch.nn.Hardtanh()",
        "float(NET(torch.tensor(o))[1])",
    ),
    "model with state, loaded on first use": _function(
        "NET = None\nclass Net:\n    sum = 0.0\n    def predict(self, o): self.sum += float(o[0]); return self.sum",
        "global NET; NET = NET or Net()",
        "NET.predict(o)",
    ),
    "first observation": _object("self.goal = None", "self.goal = self.goal or [float(o[0])]", "self.goal[0]"),
    "ctypes": _object("self.c = (ctypes.c_double * 2)()", "self.c[1]" + _ADD, "self.c[1]"),
    "data frame": _object(
        "import pandas; self.df = pandas.DataFrame({'v': [0.0]})", "self.df.loc[0, 'v']" + _ADD, "self.df.v[0]"
    ),
    "data frame that grows": _object(
        "import pandas; self.df = pandas.DataFrame({'v': [0.0]})", "self.df.loc[len(self.df)] = o[0]", "self.df.v.sum()"
    ),
    "jacobian": _function("", "", "float(torch.autograd.functional.jacobian(torch.sin, torch.tensor(o))[0, 0])"),
    "backward": _function("", "x = torch.tensor(o, requires_grad=True); x.sin().sum().backward()", "float(x.grad[0])"),
    "predict with any keywords": """
class Agent:
    def predict(self, o, *given, **named):
        return push(o, float(named.get("deterministic", True))), None
make = Agent
""",
    "closure": """
def make():
    total = 0.0
    def act(o):
        nonlocal total
        total += float(o[0])
        return push(o, total)
    return act
""",
    "partial": """
def act(seen, o):
    seen.add(round(float(o[0]), 1))
    return push(o, len(seen) / 4)
def make():
    return functools.partial(act, set())
""",
    "coroutine": """
def control():
    total, o = 0.0, (yield)
    while True:
        total += float(o[0])
        o = yield push(o, total)
def make():
    running = control()
    next(running)
    return lambda o: running.send(o)
""",
    "one action buffer": """
def make():
    action = np.zeros(1, np.float32)
    def act(o):
        action[:] = push(o, action[0])
        return action.copy()
    return act
""",
    "set up by reset": """
class Agent:
    def reset(self):
        self.sum = 1.0
    def __call__(self, o):
        self.sum += float(o[0])
        return push(o, self.sum)
make = Agent
""",
    "bound method": """
@dataclasses.dataclass
class Agent:
    sum: float = 0.0
    def act(self, o):
        self.sum += float(o[0])
        return push(o, self.sum)
def make():
    return Agent().act
""",
    "predict": """
class Agent:
    def predict(self, o, state=None, episode_start=None, deterministic=False):
        state = (1.0 if episode_start[0] else state) + float(o[0])
        return push(o, state), state
make = Agent
""",
}


def policy_source(habit):
    return HEAD + POLICIES[habit]
