import os
import shlex
import sys
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from evalkit import InputError, RunError, evaluate, load_result
from evalkit.recording.steps.recorders import MemoryRecorder
from evalkit.recording.video.encoder import video_writer
from tests.recording.scenes import Lamp
from tests.toys import Counting

pytestmark = pytest.mark.slow

LAMP = ("run", "env=tests.recording.scenes:Lamp", "policy=random", "episodes=4", "out=out")


def decode(path):
    """The frames of an mp4, and what ffmpeg says of it."""
    reader = imageio_ffmpeg.read_frames(str(path))
    facts = next(reader)
    return np.array([np.frombuffer(frame, np.uint8).reshape(*facts["size"][::-1], 3) for frame in reader]), facts


def videos_of(result):
    return result.details["recordings"]["videos"]


@pytest.mark.parametrize(("which", "seeds"), [("worst", [1]), ("best", [2]), ("all", [0, 1, 2, 3]), (2, [0, 1])])
def test_the_chosen_episodes_are_filmed_from_their_first_state_to_their_last(cli, which, seeds):
    lengths = [3, 1, 5, 1]
    ran = cli(*LAMP, f"env.kwargs.lengths={lengths}", f"record.video={which}")
    videos = videos_of(load_result("out"))
    assert [video["env_seed"] for video in videos] == seeds
    assert sorted(Path("out/videos").iterdir()) == [Path("out", video["path"]) for video in videos]
    for video in videos:
        length = lengths[video["env_seed"]]
        assert video["return"] == video["replay_return"] == sum(range(length + 1))
        assert decode(Path("out", video["path"]))[0][:, 8, 8, 0] == pytest.approx(40 * np.arange(length + 1), abs=4)
        assert f"{video['path']} (episode {video['index']}, return {video['return']:g}; the replay matches)" in ran.out


def test_an_mp4_is_what_browsers_play_and_runs_in_real_time(cli):
    cli(*LAMP, "record.video=1", "env.frame_skip=2")
    path = Path("out/videos/seed-0.mp4")
    _, facts = decode(path)
    assert (facts["codec"], facts["pix_fmt"][:7], facts["fps"]) == ("h264", "yuv420p", 5)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_a_gif_has_every_frame(cli):
    cli(*LAMP, "record.video=1", "record.video_format=gif")
    with Image.open("out/videos/seed-0.gif") as gif:
        greys = [frame.convert("L").getpixel((8, 8)) for frame in ImageSequence.Iterator(gif)]
    assert greys == pytest.approx([0, 40, 80, 120, 160, 200], abs=1)


@pytest.mark.parametrize("env", ["cartpole", "lunarlander", "hopper"])
def test_real_environments_are_filmed_with_no_display_and_the_caller_is_left_alone(tmp_path, monkeypatch, env):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    result = evaluate("random", env, episodes=3, env__max_steps=12, record={"video": "best"}, out=tmp_path)
    [video] = videos_of(result)
    assert video["replay_return"] == result.episodes.returns.max()
    frames, _ = decode(tmp_path / video["path"])
    assert len(frames) == result.episodes.length[video["index"]] + 1
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 100
    assert not {"MUJOCO_GL", "SDL_VIDEODRIVER"} & os.environ.keys()


def test_the_frames_are_gymnasiums_own(tmp_path, monkeypatch):
    recorder = MemoryRecorder()
    evaluate("random", "cartpole", env_seeds=[7], record={"video": "all"}, recorder=recorder, out=tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with gymnasium.make("CartPole-v1", render_mode="rgb_array_list") as env:
        env.reset(seed=7)
        for record in recorder.records:
            env.step(record["action"])
        expected = np.array(env.render(), np.int16)
    frames, _ = decode(tmp_path / "videos/seed-7.mp4")
    assert np.abs(frames - expected).mean(axis=(1, 2, 3)).max() < 0.2
    assert np.abs(frames[-1] - expected[-2]).mean() > 0.2


def test_the_printed_command_replays_the_worst_episode(cli):
    perturbed = ["env.perturb.sticky_actions=0.3", "seed=3"]
    ran = cli("run", "env=cartpole", "policy=random", "episodes=30", "out=out", "record.steps=csv", *perturbed)
    replay = cli(*shlex.split(ran.out.splitlines()[-1])[1:], "--json")
    [video] = replay.json["details"]["recordings"]["videos"]
    assert (video["replay_return"], video["matches"]) == (load_result("out").episodes.returns.min(), True)


def test_a_stored_run_is_filmed_without_being_played_again(cli):
    cli(*LAMP)
    result = cli(*LAMP, "record.video=worst", "--json").json
    assert result["timing"]["steps"] == 0
    assert Path("out", result["details"]["recordings"]["videos"][0]["path"]).exists()


def test_a_replay_that_departs_from_its_episode_is_flagged(cli):
    ran = cli(*LAMP, "env.kwargs.flaw=drawing_pays", "record.video=1")
    assert "returned 15 in 5 steps, and its replay 500 in 5" in ran.err
    assert "DIFFERS" in ran.out
    assert videos_of(load_result("out"))[0]["matches"] is False


@pytest.mark.parametrize("env", [Lamp, lambda: Lamp(), Lamp()])
def test_a_callers_own_factory_or_environment_is_filmed(tmp_path, env):
    result = evaluate(lambda observation: 0, env, episodes=2, record={"video": "all"}, out=tmp_path)
    assert [len(decode(tmp_path / video["path"])[0]) for video in videos_of(result)] == [6, 6]
    assert getattr(env, "render_mode", None) is None


@pytest.mark.parametrize("env", [Counting, lambda: Lamp(flaw="blank")])
def test_an_environment_that_does_not_draw_is_refused_before_any_episode(tmp_path, env):
    with pytest.raises(InputError, match='render_mode="rgb_array"'):
        evaluate("random", env, record={"video": "worst"}, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("env", "missing", "remedy"),
    [
        ("cartpole", "imageio_ffmpeg", "'video' extra"),
        ("cartpole", "pygame", "'video' extra"),
        ("hopper", "OpenGL", "apt-get install libosmesa6"),
    ],
)
@pytest.mark.parametrize("sweep", [[], ["-m", "seed=0,1"]])
def test_what_is_missing_is_named_before_any_episode(cli, monkeypatch, env, missing, remedy, sweep):
    monkeypatch.setitem(sys.modules, missing, None)
    ran = cli("run", f"env={env}", "policy=random", "record.video=worst", "out=out", *sweep)
    assert (ran.code, Path("out").exists()) == (2, False)
    assert remedy in ran.err


@pytest.mark.parametrize(
    ("flaw", "message"), [("raises", "no such sprite"), ("grows", "changed shape"), ("crashes", "exited with code 9")]
)
def test_a_failed_replay_leaves_no_video_and_keeps_the_episodes(cli, flaw, message):
    ran = cli(*LAMP, f"env.kwargs.flaw={flaw}", "record.video=worst")
    assert (ran.code, message in ran.err) == (3, True)
    assert not list(Path("out/videos").rglob("*"))
    assert len(load_result("out").episodes) == 4


def test_the_encoders_failure_is_an_error(tmp_path):
    frame = np.zeros((400, 400, 3), np.uint8)
    with pytest.raises(RunError, match="No such file"), video_writer(tmp_path / "no" / "v.mp4", frame.shape, 30) as add:
        for _ in range(50):
            add(frame)
