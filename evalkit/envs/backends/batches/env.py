"""The batched environment over any simulator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from evalkit._util import heartbeat
from evalkit._util.errors import EvalkitError, Notice, describe_exception
from evalkit.core.spaces import Tree, empty_batch, map_tree, put_rows, take_rows, unbatch
from evalkit.envs.backends.batches.gauge import BatchGauge
from evalkit.envs.backends.batches.infos import Infos, on_host
from evalkit.envs.backends.batches.simulator import Simulator, Stepped
from evalkit.envs.batched import BatchedEnv, Outcomes, Rows, SlotError, Step
from evalkit.metrics import gauge
from evalkit.settings.env import EnvSettings
from evalkit.settings.starts import row_of_seed

_UNEVEN_CLOCKS = Notice(
    "uneven_limits",
    "Rows that began together were truncated after different numbers of steps. If the simulator starts them at random "
    "points of their time limit, as some do for training, turn that off: the episodes are shorter than the task's.",
)


class SimulatorEnv(BatchedEnv):
    """A slot is a row. A simulator of a fixed size may have fewer than were asked for, or more, which then idle.

    Args:
        make: Gives a simulator of so many rows, if it can choose.
        wave: The size of a simulator that has one seed for all rows. They are then reset all together, and with
            fewer slots than that the batch can only show how episodes start.
    """

    def __init__(
        self,
        make: Callable[[int], Simulator],
        settings: EnvSettings,
        wave: int | None,
        slots: int,
        array_device: torch.device | None = None,
    ) -> None:
        with heartbeat.inside(heartbeat.Call.CONSTRUCTOR):
            simulator = make(wave or slots)
        super().__init__(simulator.observation_space, simulator.action_space, min(slots, simulator.size), array_device)
        simulator.keeps_tensors = array_device is not None
        self.simulator, self._settings, self._wave, self.warnings = simulator, settings, wave, simulator.warnings
        self.flat_cost = bool(wave) or simulator.leaves_rows_out
        self._all = np.arange(self.slots)
        self._seeds, self._steps = np.zeros(self.slots, np.int64), 0
        self._is_running = np.zeros(self.slots, bool)
        self._limits: set[int] = set()
        self._latest = Infos(0, [])
        self._masks: dict[int, Any] = {}
        self._wants_masks = False
        self.measure(gauge.Readers({}))

    def measure(self, readers: gauge.Readers) -> None:
        self._gauge = BatchGauge(self.slots, self._settings, readers, self.warnings)
        self.info_keys = self._gauge.keys_seen
        self._seen = empty_batch(self.observation_space, self.slots) if readers.functions else None

    def reset_slots(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        self._seeds[rows], self._steps, self._is_running[rows] = seeds, 0, True
        self._gauge.restart(rows)
        shown = np.arange(len(rows))
        if self._wave:
            shown += row_of_seed(seeds[0], self._wave)
            given, infos = self._call("reset", rows, self.simulator.start_all, int(seeds[0] - shown[0]))
        else:
            given, infos = self._call("reset", rows, self.simulator.start, rows, seeds)
        observation = map_tree(
            lambda leaf, part: on_host(part)[shown].astype(leaf.dtype), self.observation_space, given
        )
        if "action_mask" in infos:
            masks = infos.rows(["action_mask"])
            self._masks.update(zip(rows.tolist(), (masks[at].get("action_mask") for at in shown), strict=True))
        if self._seen is not None:
            put_rows(self._seen, rows, observation)
        return observation

    def step_slots(self, rows: Rows, action: Tree) -> Step:
        if self.array_device is None:
            return Step(*self._step_rows(self._all[rows], action)[:4])
        # On a device the loop steps every slot. Those that have finished idle here as they would on the host.
        running = np.flatnonzero(self._is_running)
        stepped = self._step_rows(running, take_rows(action, running))

        def for_all(values: Any) -> torch.Tensor:
            values = torch.as_tensor(values, device=self.array_device)
            if len(running) == self.slots:
                return values
            full = values.new_zeros((self.slots, *values.shape[1:]))
            full[running] = values
            return full

        return Step(*map_tree(for_all, stepped[:4]))

    def infos(self, rows: Rows) -> list[dict[str, Any]] | None:
        return self._latest.rows(self._settings.info_keys) if self._settings.info_keys else None

    def outcomes(self, rows: np.ndarray) -> Outcomes:
        self._is_running[rows] = False
        return self._gauge.outcomes(rows)

    def action_masks(self, rows: Rows) -> np.ndarray:
        self._wants_masks, slots = True, self._all[rows]
        if all(self._masks.get(slot) is not None for slot in slots.tolist()):
            masks = np.stack([self._masks[slot] for slot in slots.tolist()])
        else:
            masks = self._call("action_masks", slots, self.simulator.action_masks)[slots]
        return masks.reshape(len(slots), -1) != 0

    def close(self, *, raise_if_closed: bool = True) -> None:
        try:
            with heartbeat.inside(heartbeat.Call.CLOSE):
                self.simulator.close()
        except (Exception, SystemExit) as error:
            self.warnings.add(Notice("env_close", f"Closing the environment raised {describe_exception(error)}."))
        super().close()

    def _step_rows(self, rows: np.ndarray, action: Tree) -> Stepped:
        stepped: Stepped = self._call("step", rows, self.simulator.step, rows, action)
        self.__dict__.update(_latest=stepped.infos, _steps=self._steps + 1)  # a Module's own __setattr__ is slow
        self._gauge.add(rows, stepped, () if self._seen is None else self._steps_for_functions(rows, action, stepped))
        if self._wants_masks and self._masks:
            masks = (info.get("action_mask") for info in stepped.infos.rows(["action_mask"]))
            self._masks.update(zip(rows.tolist(), masks, strict=True))
        if self._wave and stepped.truncated.any() and (stepped.truncated & ~stepped.terminated).any():
            self._limits.add(self._steps)
            self.warnings.update([_UNEVEN_CLOCKS] * (len(self._limits) > 1))
        return stepped

    def _steps_for_functions(self, rows: np.ndarray, action: Tree, stepped: Stepped) -> list[gauge.Step]:
        after = map_tree(on_host, stepped.observation)
        trees = take_rows(self._seen, rows), map_tree(on_host, action), stepped.reward, after, *stepped[2:4]
        put_rows(self._seen, rows, after)
        parts = zip(*map(unbatch, trees), stepped.infos.rows(), strict=True)
        return [gauge.Step.of(*each, self.simulator.env) for each in parts]

    def _call(self, what: str, rows: np.ndarray, method: Callable[..., Any], *arguments: Any) -> Any:
        heartbeat.beat(int(self._seeds[rows[0]]))
        try:
            outcome = method(*arguments)
        except (Exception, SystemExit) as error:
            why = error.message if isinstance(error, EvalkitError) else describe_exception(error)
            raise SlotError(rows[0], f"the {what} of its batch, for this row or another, failed with {why}") from error
        heartbeat.beat(None)
        return outcome
