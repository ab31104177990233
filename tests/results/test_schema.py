import json
from importlib.resources import files

import pytest
from jsonschema import Draft202012Validator

from tests.reports.saved import SAMPLE, play_every_kind

SCHEMA = json.loads(files("evalkit.results").joinpath("result.schema.json").read_text())


def closed(schema):
    """The schema with no room for keys that it doesn't describe."""
    if not isinstance(schema, dict):
        return schema
    extra = {"additionalProperties": False} if "properties" in schema and "type" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | extra


def test_the_schema_is_valid_and_admits_the_kept_sample():
    Draft202012Validator.check_schema(SCHEMA)
    Draft202012Validator(SCHEMA).validate(json.loads(SAMPLE.read_text()) | {"added_later": 1})


def test_the_schema_describes_every_key_of_every_kind_of_result(tmp_path_factory):
    folder = play_every_kind(tmp_path_factory.getbasetemp())
    results = [json.loads(file.read_text()) for file in folder.rglob("result.json")]
    for result in results:
        Draft202012Validator(closed(SCHEMA)).validate(result)
    assert {key for result in results for key in result["details"]} == set(
        SCHEMA["properties"]["details"]["properties"]
    )
    assert {result["status"] for result in results} == {"complete", "failed"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda result: result.pop("summary"),
        lambda result: result.update(format_version=2),
        lambda result: result.update(status="done"),
        lambda result: result.update(status="failed"),
        lambda result: result.update(gate={"verdict": "pass"}),
        lambda result: result["summary"].update(truncation_rate=1.5),
        lambda result: result["policy"].update(sha256="abc"),
        lambda result: result["episodes"][0].update({"return": None}),
        lambda result: result["episodes"][0].pop("truncated"),
    ],
)
def test_the_schema_refuses_a_damaged_result(damage):
    result = json.loads(SAMPLE.read_text())
    damage(result)
    assert not Draft202012Validator(SCHEMA).is_valid(result)
