import csv
import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pyarrow import parquet
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from evalkit import InputError, RunError, evaluate, load_result
from evalkit.recording.paths import STEPS_FILES, recordings_in
from evalkit.recording.steps.parquet import ParquetRecorder
from evalkit.recording.steps.recorders import MemoryRecorder
from evalkit.recording.steps.text import CsvRecorder
from tests.recording.scenes import Informative
from tests.toys import Counting, Failing, Spaced

SAMPLES = Path(__file__).parent.parent / "samples"
CARTPOLE = ("run", "env=cartpole", "policy=random", "out=out")


def records_of(env, **settings):
    recorder = MemoryRecorder()
    return evaluate("random", env, recorder=recorder, **settings), recorder.records


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def read_rewards(path):
    if path.suffix == ".tfevents":
        events = EventAccumulator(str(path.parent), {"scalars": 0}).Reload()
        return [(e.value, r.value) for e, r in zip(events.Scalars("episode"), events.Scalars("reward"), strict=True)]
    read = {
        ".csv": read_csv,
        ".jsonl": lambda path: map(json.loads, path.read_text().splitlines()),
        ".parquet": lambda path: parquet.read_table(path).to_pylist(),
    }[path.suffix]
    return [(int(row["episode"]), float(row["reward"])) for row in read(path)]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
def test_gymnasium_gives_each_recorded_step_from_the_recorded_actions(env_id):
    result, records = records_of(env_id, episodes=5, num_envs=3, seed=1)
    env, steps = gymnasium.make(env_id), iter(records)
    for episode in result.episodes.rows():
        observation, _ = env.reset(seed=episode["env_seed"])
        total = 0.0
        for step in range(episode["length"]):
            record = next(steps)
            seen = [value for name, value in record.items() if name.startswith("observation")]
            assert np.array_equal(np.ravel(seen), observation)
            assert (record["episode"], record["env_seed"]) == (episode["index"], episode["env_seed"])
            assert record.read("step", int) == step
            observation, *outcome, _ = env.step(record["action"])
            assert [record["reward"], record["terminated"], record["truncated"]] == outcome
            total += record["reward"]
        assert total == episode["return"]
        assert record["terminated"] or record["truncated"]
    assert next(steps, None) is None


def test_no_step_after_an_ending_is_recorded_and_a_one_step_episode_is():
    _, records = records_of(lambda: Counting(lengths=(1, 4, 2), reward=-1), episodes=4, num_envs=3)
    assert [record["episode"] for record in records] == [0, 1, 1, 1, 1, 2, 2, 3]
    assert {record["reward"] for record in records} == {-1}


def test_the_cap_is_recorded_as_truncation():
    _, records = records_of(Counting, episodes=1, env__max_steps=2)
    assert [(record["terminated"], record["truncated"]) for record in records] == [(False, False), (False, True)]


def test_chosen_info_entries_are_copied_absent_ones_left_out_and_the_loops_fields_win():
    keys = ["position", "won", "reward", "nested", "mistyped"]
    result, (first, last) = records_of(lambda: Informative((2,)), episodes=1, env__info_keys=keys)
    assert (first["position"].tolist(), last["position"].tolist()) == ([1, 1], [2, 2])
    assert (first["reward"], first["info.reward"], first["nested"]) == (1, -7, '{"a": 1}')
    assert last["won"] is True
    assert not {"won", "unasked", "mistyped"} & first.keys()
    assert ["'mistyped'" in warning for warning in result.warnings if "env.info_keys" in warning] == [True]


def test_parquet_by_columns_holds_what_the_records_do_for_nested_spaces(tmp_path):
    image = spaces.Box(0, 255, (3, 2, 4), np.uint8)
    observation = spaces.Dict(image=image, pair=spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)]))
    _, records = records_of(
        lambda: Spaced(observation, spaces.Dict(turn=spaces.Box(-1, 1, (2,)))),
        episodes=3,
        record={"steps": "parquet"},
        out=tmp_path,
    )
    assert {"observation.image", "observation.pair.0", "observation.pair.1", "action.turn"} < records[0].keys()
    expected = [{name: np.asarray(value).tolist() for name, value in record.items()} for record in records]
    assert parquet.read_table(tmp_path / "steps.parquet").to_pylist() == expected


@pytest.mark.parametrize("kind", STEPS_FILES)
def test_each_format_has_every_step_and_rewards_that_sum_to_the_return(cli, kind):
    ran = cli("run", "env=mountaincar", "policy=random", "episodes=3", "out=out", f"record.steps={kind}")
    result, path = load_result("out"), Path("out", STEPS_FILES[kind])
    assert result.details["recordings"] == {"steps": path.name, "videos": []}
    assert f"Saved {path} (600 steps)" in ran.out
    episodes, rewards = np.array(read_rewards(path)).T
    assert np.array_equal(np.bincount(episodes.astype(int)), result.episodes.length)
    assert np.array_equal(np.bincount(episodes.astype(int), rewards), result.episodes.returns)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_the_files_are_as_the_kept_samples(tmp_path, kind):
    settings = {"env__info_keys": ["position", "note", "won"], "record": {"steps": kind}, "out": tmp_path}
    evaluate(lambda observation: 1, lambda: Informative((2, 1)), episodes=2, **settings)
    read = parquet.read_table if kind == "parquet" else Path.read_text
    assert read(tmp_path / f"steps.{kind}") == read(SAMPLES / f"steps-v1.{kind}")


def test_the_file_is_the_same_however_the_work_is_spread_or_resumed(cli, monkeypatch):
    def recorded(*settings):
        assert cli(*CARTPOLE, "episodes=40", "record.steps=csv", *settings).code == 0
        return Path("out/steps.csv").read_bytes()

    cli(*CARTPOLE, "episodes=25")
    resumed = recorded()
    assert resumed == recorded("overwrite=true", "num_envs=1")
    monkeypatch.setattr("evalkit.recording.steps.collector.BATCH_BYTES", 2000)
    assert resumed == recorded("overwrite=true", "num_envs=7", "workers=2", "env.backend=gymnasium")


def test_rounds_of_episodes_auto_and_a_baseline_add_no_steps(cli):
    gate = ["episodes=auto", "gate.min_return=22", "gate.min_episodes=30", "gate.max_episodes=90", "baseline=random"]
    cli(*CARTPOLE, *gate, "record.steps=jsonl")
    episodes = load_result("out").episodes
    assert len(episodes) == 90
    assert [episode for episode, _ in read_rewards(Path("out/steps.jsonl"))] == list(
        np.repeat(episodes.index, episodes.length)
    )


def test_steps_reach_the_recorder_while_the_run_goes_on(monkeypatch):
    monkeypatch.setattr("evalkit.recording.steps.collector.BATCH_BYTES", 1)
    recorder, held = MemoryRecorder(), []
    evaluate(lambda _: held.append(len(recorder.records)) or 0, Counting, episodes=3, num_envs=1, recorder=recorder)
    assert held[-15:] == [0] * 5 + [5] * 5 + [10] * 5


def test_a_failed_run_leaves_a_readable_partial_file_up_to_the_failure(tmp_path):
    with pytest.raises(RunError, match="diverged"):
        evaluate("random", lambda: Failing("raise"), num_envs=1, record={"steps": "parquet"}, out=tmp_path)
    assert recordings_in(tmp_path) == [tmp_path / "steps.partial.parquet"]
    assert parquet.read_table(tmp_path / "steps.partial.parquet").num_rows == 7 * 5 + 2


def test_a_recorder_that_raises_fails_the_run_gets_no_more_steps_and_is_closed():
    calls = []

    class Broken:
        def write(self, record):
            calls.append("write")
            raise LookupError("no room")

        def close(self):
            calls.append("close")

    with pytest.raises(LookupError):
        evaluate("random", Counting, episodes=3, recorder=Broken())
    assert calls == ["write", "close"]


def test_a_subclass_of_a_file_recorder_sees_each_record(tmp_path):
    class Tagged(ParquetRecorder):
        def write(self, record):
            super().write(record.merge({"tag": "mine"}))

    evaluate("random", Counting, episodes=2, recorder=Tagged(tmp_path / "s.parquet"))
    assert parquet.read_table(tmp_path / "s.parquet")["tag"].to_pylist() == ["mine"] * 10


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("kind", [CsvRecorder, ParquetRecorder])
def test_a_full_disk_is_an_error_and_leaves_no_whole_file(tmp_path, kind):
    (tmp_path / "s.partial.out").symlink_to("/dev/full")
    with pytest.raises(RunError, match="No space left"):
        evaluate("random", Counting, episodes=2, recorder=kind(tmp_path / "s.out"))
    assert not (tmp_path / "s.out").exists()


def test_overwriting_a_run_removes_its_recordings_and_nothing_else(cli):
    cli(*CARTPOLE, "episodes=2", "record.steps=csv")
    Path("out/videos").mkdir()
    for name in ("seed-1.mp4", "mine.mp4"):
        Path("out/videos", name).touch()
    assert cli(*CARTPOLE, "seed=1").code == 2
    assert len(recordings_in(Path("out"))) == 2
    assert cli(*CARTPOLE, "seed=1", "overwrite=true").code == 0
    assert not recordings_in(Path("out"))
    assert Path("out/videos/mine.mp4").exists()


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=0,1"]])
def test_a_missing_extra_is_refused_before_any_episode(cli, monkeypatch, sweep):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    ran = cli(*CARTPOLE, "record.steps=parquet", *sweep)
    assert (ran.code, Path("out").exists()) == (2, False)
    assert "'parquet' extra" in ran.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"record": {"steps": "csv"}}, "out is not set"),
        ({"record": {"steps": "parket"}}, "Did you mean parquet"),
        ({"record": {"video": 0}}, "at least 1"),
        ({"recorder": "csv"}, "write\\(record\\)"),
        ({"recorder": MemoryRecorder}, "write\\(record\\)"),
    ],
)
def test_bad_recording_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        evaluate("random", "cartpole", **settings)
