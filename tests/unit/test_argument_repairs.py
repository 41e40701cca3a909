import copy
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum

import pytest

from toolpool_shared.arguments import REPAIRS, Checker, clean_name, suggest
from toolpool_shared.errors import InvalidArguments, UsageError

TEXT, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def array(items):
    return {"type": "array", "items": items}


def check_one(schema, value):
    return Checker(record(["x"], x=schema)).check({"x": value})[0]["x"]


def refused(checker, raw):
    with pytest.raises(InvalidArguments) as error:
        checker.check(raw)
    return str(error.value)


ECHO = Checker(record(text=TEXT))
ANYTHING = Checker({"type": "object"})
TREE = Checker(
    record(root={"$ref": "#/$defs/a~1b"})
    | {"$defs": {"a/b": record(["n"], n=INTEGER, note=TEXT, kids=array({"$ref": "#/$defs/a~1b"}))}}
)
PETS = {"oneOf": [record(["kind"], kind={"const": "cat"}, n=INTEGER), record(["kind"], kind={"const": "dog"}, n=TEXT)]}


@pytest.mark.parametrize("raw", [None, "", " \n", "null", "None", '""', "[]", [], "```json\n```"])
def test_nothing_means_no_arguments(raw):
    arguments, repairs = ECHO.check(raw)
    assert arguments == {} and "empty" in repairs


@pytest.mark.parametrize(
    ("raw", "repairs"),
    [
        (b'{"text": "hi"}', ()),
        ('\ufeff{"text": "hi"}\r\n', ()),
        (json.dumps(json.dumps('{"text": "hi"}')), ("double_encoded",)),
        ('```{"text": "hi"}```', ("code_fence",)),
        ('~~~JSON\r\n{"text": "hi"}\r\n~~~\n', ("code_fence",)),
        ("```python\n{'text': 'hi',}\n```", ("code_fence", "python_literal", "trailing_comma")),
        ('{"text": "hi"},', ("trailing_comma",)),
        ('{"text": "hi"}\n{"text":"hi"}, {"text": "hi"}', ("repeated_object",)),
        ('{"text": "hi", "text": "hi"}', ("repeated_key",)),
    ],
)
def test_wrapping_is_removed_and_named(raw, repairs):
    assert ECHO.check(raw) == ({"text": "hi"}, repairs)
    assert set(repairs) <= set(REPAIRS)


@pytest.mark.parametrize(
    ("raw", "mentions"),
    [
        ('{"a": [1, 2', "truncated"),
        ('{"a": 1,', "truncated"),
        ("{'a': 'cut", "truncated"),
        ('{"a": 1}{"a":', "truncated"),
        ('{"a": tru', "JSON"),
        ('```json\n{"a": 1}', "JSON"),
        ('{"a": 1} and more', "JSON"),
        ('{"a": [,]}', "JSON"),
        ('{"a": [1,,]}', "JSON"),
        (r'{"a": "C:\x64"}', "JSON"),
        (r"{'a': 'x\/y'}", "JSON"),
        ('{}{"a": 1}', "two different"),
        ('{"a": 1}{"a": true}', "two different"),
        ('{"b": [{"a": 1, "a": true}]}', "`a`"),
        ('{"a": [0, {"b": 1e999}]}', "`a[1].b`: expected a finite number"),
        ({"a": float("-inf")}, "-Infinity"),
        ({"a": Decimal("NaN")}, "NaN"),
        ({"\ud800": 1}, "surrogate"),
        ('{"a": "\udc00"}', "surrogate"),
        ({"a": {1, 2}}, "`a`: expected JSON data, got a Python set"),
        ({1: 2}, "keys"),
        (7, "object"),
        ('"Oslo"', "object"),
    ],
)
def test_what_has_no_single_reading_is_refused(raw, mentions):
    text = refused(ANYTHING, raw)
    assert mentions in text
    text.encode()


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        (INTEGER, str(10**40 + 1), 10**40 + 1),
        ({"type": "boolean"}, "false", False),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [{"const": "all"}, INTEGER]}, "5", 5),
        ({"anyOf": [array(INTEGER), NULL]}, "['1', 2,]", [1, 2]),
        ({"type": "array", "prefixItems": [TEXT, INTEGER]}, ["1", "1"], ["1", 1]),
        ({"additionalProperties": INTEGER}, {"1": "1"}, {"1": 1}),
        ({"patternProperties": {"^n_": INTEGER}}, {"n_a": "1", "b": "1"}, {"n_a": 1, "b": "1"}),
        ({"allOf": [record(**{"城 市%": INTEGER})]}, {"城 市%": "1"}, {"城 市%": 1}),
        ({"if": {"required": ["a"]}, "then": record(a=INTEGER)}, {"a": "1"}, {"a": 1}),
        (
            array(PETS),
            [{"kind": k, "n": "1"} for k in ("cat", "dog")],
            [{"kind": "cat", "n": 1}, {"kind": "dog", "n": "1"}],
        ),
        (record(a=TEXT, b={"anyOf": [TEXT, NULL]}), {"a": None, "b": None}, {"b": None}),
    ],
)
def test_values_are_repaired_wherever_the_schema_says_what_was_meant(schema, sent, meant):
    assert json.dumps(check_one(schema, sent)) == json.dumps(meant)


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        *[(INTEGER, sent) for sent in (True, "true", "3,500", "1_000", "007", "0x10", "3.5", "", "NaN", "١٢", None)],
        (TEXT, 12),
        (array(TEXT), "a"),
        ({"type": "boolean"}, "1"),
        ({"minLength": 5}, "12"),
        ({"anyOf": [{"type": "string", "maxLength": 2}, INTEGER]}, "12345"),
        ({"anyOf": [INTEGER, NULL]}, ""),
        ({"anyOf": [record(a=INTEGER, b=TEXT), record(a=TEXT, b=INTEGER)]}, {"a": "1", "b": "2"}),
        ({"additionalProperties": INTEGER}, {"a": None}),
        (record(), {"unknown": None}),
    ],
)
def test_a_value_is_never_guessed(schema, sent):
    with pytest.raises(InvalidArguments, match="`x"):
        check_one(schema, sent)


def test_repairs_follow_recursive_references_and_leave_the_input_alone():
    raw = {"root": {"n": "1", "kids": ['{"n": 2, "kids": [{"n": "3", "note": null}]}']}}
    before = copy.deepcopy(raw)
    assert TREE.check(raw) == (
        {"root": {"n": 1, "kids": [{"n": 2, "kids": [{"n": 3}]}]}},
        ("stringified", "null_default"),
    )
    assert raw == before


def test_an_older_draft_keeps_its_meaning():
    pair = {"type": "array", "items": [INTEGER, {"$ref": "#/definitions/n"}]}
    draft = {"$schema": "http://json-schema.org/draft-07/schema#", "$id": "urn:pair", "definitions": {"n": INTEGER}}
    assert Checker(record(x=pair) | draft).check({"x": ["1", "2"]})[0] == {"x": [1, 2]}


@pytest.mark.parametrize(
    ("schema", "sent", "text"),
    [
        ({"type": "integer", "maximum": 10}, "11", "`x`: expected an integer (<= 10), got 11."),
        (
            {"type": "string", "minLength": 2},
            "a",
            '`x`: expected a string (at least 2 characters), got the string "a".',
        ),
        ({"anyOf": [INTEGER, NULL]}, [], "`x`: expected an integer or null, got an array of 0 items."),
        ({"type": "string", "format": "date"}, "soon", "format date, such as 2030-01-31"),
        (array(PETS), [{"kind": "cat", "n": "many"}], '`x[0].n`: expected an integer, got the string "many".'),
        (PETS, {"kind": "fish"}, 'kind="cat"'),
        (record(["city"], city=TEXT), {"citty": "Oslo"}, "`x.citty`: unknown field. Did you mean `city`?"),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1}, '`x`: "b" is a required property.'),
    ],
)
def test_a_refusal_names_the_field_what_was_expected_and_what_came(schema, sent, text):
    assert text in refused(Checker(record(x=schema)), {"x": sent})


def test_a_refusal_stays_short():
    assert len(refused(ECHO, {f"{n}" * 500: "x" * 500 for n in range(100)})) < 700


def test_an_alias_is_renamed_unless_it_contradicts_the_real_name():
    checker = Checker(record(["sku"], sku=INTEGER), {"product_id": "sku"})
    assert checker.check({"product_id": "1"}) == ({"sku": 1}, ("alias", "stringified"))
    assert checker.check({"product_id": 1, "sku": 1})[0] == {"sku": 1}
    assert "`sku`" in refused(checker, {"product_id": 1, "sku": 2})


@pytest.mark.parametrize("aliases", [{"sku": "product_id"}, {"id": "typo"}])
def test_an_alias_must_lead_to_a_parameter(aliases):
    with pytest.raises(UsageError, match="alias"):
        Checker(record(sku=TEXT), aliases)


def test_a_programmers_values_take_their_json_form():
    @dataclass
    class Stay:
        day: date

    raw = {"a": (Stay(date(2030, 1, 31)), Enum("Unit", {"C": "celsius"}).C, Decimal("1.10"))}
    assert ANYTHING.check(raw) == ({"a": [{"day": "2030-01-31"}, "celsius", "1.10"]}, ("python_value",))


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def test_the_limits_are_exact():
    ANYTHING.check(nested(64))
    assert "64" in refused(ANYTHING, nested(65))
    ANYTHING.check({"a": "x" * (2**20 - 8)})
    assert "1 MiB" in refused(ANYTHING, {"a": "x" * (2**20 - 7)})
    assert "1 MiB" in refused(ANYTHING, '{"a": "' + "杭" * 400_000 + '"}')


@pytest.mark.timeout(20)
def test_input_that_would_never_end_is_refused():
    circular, shared = {}, []
    circular["a"] = circular
    for _ in range(60):
        shared = [shared, shared]
    for raw in (circular, {"a": shared}, "[" * 500_000, '{"a":' + "9" * 500_000 + "}", '{"' + '\\"' * 400_000):
        refused(ANYTHING, raw)


@pytest.mark.parametrize(
    "schema",
    [
        [],
        TEXT,
        {"city": TEXT},
        record(a={"type": "dict"}),
        record(a={"pattern": "("}),
        record(a={"default": object()}),
        record(a={"$ref": "#/$defs/missing"}),
        record(a={"$ref": "https://example.invalid/a.json"}),
    ],
)
def test_an_unusable_schema_is_the_programmers_mistake(schema):
    with pytest.raises(UsageError):
        Checker(schema)


def test_a_reference_to_a_file_is_not_read(tmp_path):
    (tmp_path / "a.json").write_text("{}")
    with pytest.raises(UsageError, match="never fetched"):
        Checker(record(a={"$ref": (tmp_path / "a.json").as_uri()}))


@pytest.mark.parametrize(
    "name",
    ["functions.ping", "ping<|channel|>commentary", "<|tool_call_begin|>functions.ping<|call|>", "ping<｜tool▁sep｜>"],
)
def test_a_name_loses_its_prefix_and_control_tokens(name):
    assert clean_name(name) == "ping"


@pytest.mark.parametrize("name", ["Ping", "tools.ping", "ping<|call|>delete", "functions.", "<|call|>", ""])
def test_a_name_is_otherwise_left_alone(name):
    assert clean_name(name) == name


def test_near_misses_are_suggested_and_strangers_are_not():
    names = ["get_weather", *(f"report_{n}" for n in range(1000))]
    for name in ("get_whether", "getWeather", "weather"):
        assert suggest(name, names) == ["get_weather"]
    assert suggest("launch", names) == suggest("x" * 10**6, names) == suggest("", names) == []
