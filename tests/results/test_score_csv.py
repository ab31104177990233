import gymnasium
import pytest

from evalkit._util.errors import InputError
from evalkit.results.compare.score_csv import read_score_csv
from tests.records import saved_result


@pytest.fixture
def read(tmp_path):
    def read(text, column=None, encoding="utf-8"):
        (tmp_path / "scores.csv").write_bytes(text.encode(encoding))
        return read_score_csv(tmp_path / "scores.csv", "scores", column)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "seed,return\n0,1234.5\n1,-2.25\n2,3\n",
        "Seed;Return\r\n0;1234,5\r\n1;-2,25\r\n2;3\r\n",
        "sep=;\nScores, run 3;;\n;;\nSEED; Episode Reward ;\n0;1.234,5;\n\n1;\u22122,25;\n2;3;\n;;\n",
        'Return\nseed,return\n0,"1,234.5"\n1,-2.25\n2,3.0\nMean,411.75\n',
        "seed\tscore\n0\t1\u00a0234,5\n1\t-2,25\n2\t3e0",
        "return\n1234,5\n-2,25\n3\n",
        "1234.5\n-2.25\n3\n",
        "0\n1234.5\n-2.25\n3.0\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text, encoding):
    assert read(text, encoding=encoding).values.tolist() == [1234.5, -2.25, 3]


def test_a_first_0_that_may_be_pandas_header_is_pointed_out(read):
    assert ["pandas" in str(read(text).warnings) for text in ("0\n480\n500\n", "0\n1\n0\n")] == [True, False]


def test_a_monitor_file_that_stable_baselines_wrote(tmp_path):
    from stable_baselines3.common.monitor import Monitor

    with Monitor(gymnasium.make("Pendulum-v1", max_episode_steps=1), str(tmp_path)) as env:
        for seed in range(3):
            env.reset(seed=seed)
            env.step([0.0])
    scores = read_score_csv(tmp_path / "monitor.csv", "monitor")
    assert scores.values == pytest.approx(env.get_episode_rewards(), abs=1e-6)
    assert (scores.env, scores.env_seed) == ({"id": "Pendulum-v1"}, None)


def test_our_own_episodes_file_keeps_what_pairs_it(tmp_path):
    scores = read_score_csv(saved_result(tmp_path / "a", [1.5, -2], env_seed=[4, 9]) / "episodes.csv", "a")
    assert (scores.values.tolist(), scores.env_seed.tolist()) == ([1.5, -2], [4, 9])
    assert scores.first_obs_hash[1] == b"1000000000000009"


def test_a_named_column_is_found_in_any_case(read):
    assert read("Step,Value,return\n1,7,0\n2,8,0\n", "value").values.tolist() == [7, 8]


@pytest.mark.parametrize("label", ["run", "seed"])
def test_episodes_of_several_training_runs_are_not_pooled(read, label):
    scores = read(f"{label},return\n" + "1,0\n2,40\n2,60\n3,100\n" * 50)
    assert (scores.level, scores.values.tolist()) == ("training runs", [0, 50, 100])


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("", None, "is empty"),
        (",0\n0,480\n1,500\n", None, "seems to number its rows"),
        ("0,48\n1,500\n2,9\n", None, "seems to number its rows"),
        ("return;time\n1.200;0,5\n2.500;1,5\n", None, "could be a decimal one or group thousands"),
        ("seed,return\n", None, "no episodes"),
        ("Title\nstep,value\n1,2\n", None, "its columns are: step, value\n.*--column"),
        ("seed,return\n1,2\n", "retrun", "Did you mean return"),
        ("reward,score\n1,2\n", None, "several columns"),
        ("seed,return\n0,1\n1,nan\n", None, "line 3: return is 'nan'"),
        ("seed,return\n0,1\n1,\n", None, "line 3: return is ''"),
        ("r,l\n1,1\n#N/A,2\n", None, "line 3: r is '#N/A'"),
        ("seed,return\n0,1e999\n", None, "too large"),
        ("seed,return\n0,1,5\n", None, "line 2 has 3 cells"),
        ('seed,return\n0,"1,234"\n1,987\n', None, "line 2.*group thousands"),
        ("seed;return\n0;1.234\n1;987\n", None, "line 2.*group thousands"),
        ("seed;return\n0;1,5\n1;2.5\n", None, "line 3.*another decimal mark"),
        ("env,return\nA-v0,1\nB-v0,2\n", None, "mixes 2 environments"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(read, text, column, message):
    with pytest.raises(InputError, match=message):
        read(text, column)


@pytest.mark.parametrize("total", [",46", "Summe,46", "Mean return,11.5\nStd dev,1.1"])
def test_a_total_beneath_the_episodes_is_not_one_of_them(read, total):
    scores = read(f"episode,return\n1,10\n2,12\n3,11\n4,13\n{total}\n")
    assert scores.values.tolist() == [10, 12, 11, 13]
    assert "Line 6 is left out" in scores.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode,step,reward\n0,0,1\n0,1,1\n", "line 3 is episode 0 again"),
        ("algo,episode,return\nppo,1,10\nppo,2,11\ndqn,1,5\n", "line 4 is episode 1 again"),
        ("run,return\n1,10\n,12\n2,100\n,101\n", "line 3 names no run"),
        ("episode\treturn\n1\t1.234\n2\t987\n", "could be a decimal one or group thousands"),
    ],
)
def test_rows_that_are_not_plainly_one_policys_episodes_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_half_a_last_row_is_left_out_and_marks_a_partial_run(tmp_path):
    (path := tmp_path / "monitor.csv").write_text("r,l,t\n-1200.5,200,1\n-1201.5,200,2")
    assert read_score_csv(path, "whole").complete
    path.write_text("r,l,t\n-1200.5,200,1\n-1201.5,200,2\n-12")
    scores = read_score_csv(path, "cut")
    assert (scores.values.tolist(), scores.complete) == ([-1200.5, -1201.5], False)


def test_the_table_of_a_crashed_run_is_known_as_partial_wherever_it_is_copied(tmp_path):
    crashed, whole = (saved_result(tmp_path / status, [1, 2], status=status) for status in ("failed", "complete"))
    assert not read_score_csv((crashed / "episodes.csv").rename(tmp_path / "copy.csv"), "copy").complete
    assert read_score_csv(whole / "episodes.csv", "whole").complete
    assert not read_score_csv((whole / "episodes.csv").rename(crashed / "episodes.csv"), "unmarked").complete
