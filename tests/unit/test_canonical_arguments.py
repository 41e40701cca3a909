"""Effect keys are made of these bytes and stored. If a test here fails, fix the code and never the test."""

import pytest

from toolpool_shared.arguments import Checker


def record(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


@pytest.mark.parametrize(
    ("value", "encoded"),
    [
        ({"b": 1, "a": [None, True, False], "B": {}}, b'{"B":{},"a":[null,true,false],"b":1}'),
        ([1, 1.0, -0.0, 1e22, 10**30], b"[1,1,0,10000000000000000000000,1000000000000000000000000000000]"),
        ([3.5, -0.25, 0.1], b"[7/2,-1/4,3602879701896397/36028797018963968]"),
        ('a/ "\\\n\x7fé杭😀', rb'"a/ \u0022\u005c\u000a\u007f\u00e9\u676d\ud83d\ude00"'),
        ({"😀": 1, "\uffff": 2}, rb'{"\uffff":2,"\ud83d\ude00":1}'),
    ],
)
def test_the_encoding_never_changes(value, encoded):
    checker = Checker({"type": "object"})
    assert checker.canonical({"x": value}) == b'{"x":' + encoded + b"}"
    assert checker.canonical_field({"x": value}, "x") == encoded


def test_defaults_are_dropped_at_any_depth():
    line = {"$ref": "#/$defs/line"}
    schema = record(
        lines={"anyOf": [{"type": "array", "items": line}, {"type": "null"}]}, gift=line | {"default": {"n": 1}}
    )
    checker = Checker(schema | {"$defs": {"line": record(n={"default": 1})}})
    assert checker.canonical({"lines": [{"n": 1.0}, {"n": True}], "gift": {}}) == b'{"lines":[{},{"n":true}]}'


def test_an_object_that_differs_from_its_own_default_is_kept():
    checker = Checker(record(x=record(n={"default": 1}) | {"default": {"n": 5}}))
    assert checker.canonical({"x": {"n": 5}}) == b"{}"
    assert checker.canonical({"x": {"n": 1}}) == b'{"x":{}}'


def test_dropping_defaults_never_confuses_the_branches_of_a_union():
    pets = [record(kind={"const": kind, "default": kind}, legs={"default": 4}) for kind in ("cat", "dog")]
    checker = Checker(record(x={"anyOf": pets}, y={"anyOf": [record(a={"default": 1}), record(b={"default": 1})]}))
    assert checker.canonical({"x": {"kind": "cat", "legs": 4}}) == b'{"x":{"kind":"cat"}}'
    assert checker.canonical({"y": {"a": 1}}) == b'{"y":{"a":1}}'


def test_an_absent_field_is_its_default():
    checker = Checker(record(unit={"default": "kg"}, note={}))
    assert checker.canonical_field({}, "unit") == checker.canonical_field({"unit": "kg"}, "unit") == b'"kg"'
    assert checker.canonical_field({}, "note") == b"null"
