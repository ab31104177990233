import csv
import io
import json
import sys
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import csv as arrow_csv, parquet
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from evalkit import InputError
from evalkit.recording.steps.parquet import ParquetRecorder
from evalkit.recording.steps.record import Record
from evalkit.recording.steps.recorders import MemoryRecorder, NullRecorder, Recorder
from evalkit.recording.steps.tensorboard import TensorBoardRecorder
from evalkit.recording.steps.text import CsvRecorder, JsonLinesRecorder

FILE_RECORDERS = [CsvRecorder, JsonLinesRecorder, ParquetRecorder, TensorBoardRecorder]
EVERY_KIND = Record(
    count=3,
    number=0.1,
    flag=True,
    text='=a,"b"\né',
    time=datetime(2020, 1, 2, 3, 4, 5),
    vector=np.array([1.5, np.nan], np.float32),
    image=np.array([[2, 4], [6, 12]]),
    cube=np.ones((1, 2, 3), np.uint8),
)


def write(recorder, *records):
    for record in records:
        recorder.write(Record(record))
    recorder.close()
    return getattr(recorder, "path", None)


def test_the_later_value_wins_a_merge():
    first = Record(a=1, b=2)
    assert first.merge({"b": 3, "c": 4}).read("b", int) == 3
    assert first == {"a": 1, "b": 2}


def test_a_typed_read_tells_a_missing_name_from_a_wrong_type():
    with pytest.raises(KeyError):
        EVERY_KIND.read("absent", float)
    for name in ("number", "flag"):
        with pytest.raises(TypeError, match=f"'{name}' is of type"):
            EVERY_KIND.read(name, int)


def test_every_recorder_accepts_every_kind_of_value(tmp_path):
    memory = MemoryRecorder()
    for recorder in [NullRecorder(), memory, *(kind(tmp_path / kind.__name__) for kind in FILE_RECORDERS)]:
        assert isinstance(recorder, Recorder)
        path = write(recorder, EVERY_KIND, {"other": "x"})
        assert path is None or path.stat().st_size
    assert [list(record) for record in memory.records] == [list(EVERY_KIND), ["other"]]


def test_csv_spreads_vectors_keeps_text_as_text_and_adds_late_columns(tmp_path):
    large = np.zeros((300, 300), np.uint8)
    path = write(CsvRecorder(tmp_path / "s.csv"), EVERY_KIND | {"large": large}, {"count": 4, "late": -1.0})
    first, second = arrow_csv.read_csv(path, parse_options=arrow_csv.ParseOptions(newlines_in_values=True)).to_pylist()
    assert (first["text"], first["vector.0"], first["flag"]) == ("'" + EVERY_KIND["text"], 1.5, True)
    assert json.loads(first["large"]) == large.tolist()
    assert (first["late"], second["late"], second["number"]) == (None, -1.0, None)
    assert csv.field_size_limit() == 131072


def test_json_lines_are_strict_json(tmp_path):
    [line] = write(JsonLinesRecorder(tmp_path / "s.jsonl"), EVERY_KIND).read_text("utf-8").splitlines()
    row = json.loads(line, parse_constant=pytest.fail)
    assert (row["vector"], row["image"], row["text"]) == ([1.5, None], [[2, 4], [6, 12]], EVERY_KIND["text"])


def test_parquet_keeps_types(tmp_path):
    table = parquet.read_table(write(ParquetRecorder(tmp_path / "s.parquet"), EVERY_KIND))
    assert table["vector"].type.value_type == pa.float32()
    assert table["cube"].type.value_type.value_type.value_type == pa.uint8()
    assert table["time"].to_pylist() == [EVERY_KIND["time"]]


@pytest.mark.parametrize("batch_bytes", [1, 10**6])
def test_parquet_columns_may_come_late_and_change_type(tmp_path, monkeypatch, batch_bytes):
    monkeypatch.setattr("evalkit.recording.steps.parquet.BATCH_BYTES", batch_bytes)
    records = [{"a": 1, "b": np.array([1, 2])}, {"a": 0.5, "b": "x"}, {"c": True}]
    table = parquet.read_table(write(ParquetRecorder(tmp_path / "s.parquet"), *records))
    assert table.to_pydict() == {"a": [1.0, 0.5, None], "b": ["[1, 2]", "x", None], "c": [None, None, True]}
    assert [path.name for path in tmp_path.iterdir()] == ["s.parquet"]


def test_tensorboard_has_curves_and_scaled_grey_images_even_of_a_constant(tmp_path):
    write(TensorBoardRecorder(tmp_path), EVERY_KIND, {"count": 5, "image": np.full((2, 2), 7.0)})
    events = EventAccumulator(str(tmp_path)).Reload()
    assert (events.Tags()["scalars"], events.Tags()["images"]) == (["count", "number", "flag"], ["image"])
    assert [(event.step, event.value) for event in events.Scalars("count")] == [(0, 3), (1, 5)]
    images = [np.array(Image.open(io.BytesIO(e.encoded_image_string))).tolist() for e in events.Images("image")]
    assert images == [[[0, 51], [102, 255]], [[0, 0], [0, 0]]]


def test_strict_tensorboard_drops_timestamps_and_refuses_what_it_cannot_show(tmp_path):
    with TensorBoardRecorder(tmp_path, strict=True) as recorder:
        recorder.write(Record(time=EVERY_KIND["time"], count=1))
        with pytest.raises(TypeError, match="'text'"):
            recorder.write(EVERY_KIND)


@pytest.mark.parametrize("kind", FILE_RECORDERS)
def test_a_file_stays_partial_if_its_block_raises_and_a_closed_recorder_is_refused(tmp_path, kind):
    with pytest.raises(KeyboardInterrupt), kind(tmp_path / "new" / "s.out") as recorder:
        recorder.write(Record(a=1))
        raise KeyboardInterrupt
    [left] = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert ".partial." in left.name
    with pytest.raises(InputError, match="is closed"):
        recorder.write(Record(a=2))


def test_an_unusable_path_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "s.csv"):
        with pytest.raises(InputError, match="cannot write steps"):
            CsvRecorder(path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    with pytest.raises(InputError, match="'tensorboard' extra"):
        TensorBoardRecorder(tmp_path)
