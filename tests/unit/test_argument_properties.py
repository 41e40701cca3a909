import contextlib
import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from toolpool_shared.arguments import Checker
from toolpool_shared.errors import InvalidArguments

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)

TRICKY = st.lists(
    st.sampled_from([*"{}[],:'\"\\` \n1a杭😀\x00\x85", "True", "None", "null", "```", '"a":', "\\u", "NaN"]),
    max_size=12,
).map("".join)
TEXT = st.text(max_size=8) | TRICKY
NUMBERS = st.integers(-(10**30), 10**30) | st.floats(allow_nan=False, allow_infinity=False)


def containing(leaves, keys):
    return st.recursive(leaves, lambda s: st.lists(s, max_size=3) | st.dictionaries(keys, s, max_size=3), max_leaves=8)


DATA = containing(st.none() | st.booleans() | NUMBERS | TEXT, TEXT)
JUNK = containing(
    DATA | st.floats() | st.binary() | st.decimals() | st.sampled_from(["\ud800", object(), {1}, (1,)]),
    st.sampled_from(["a", "n", "items", "note", "\udc00", 1, None]),
)
ITEM = {
    "type": "object",
    "properties": {
        "a": {"type": "string"},
        "n": {"type": "number"},
        "note": {"type": "string", "default": "none"},
        "items": {"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "null"}]},
    },
    "required": ["a", "n"],
    "additionalProperties": False,
}
LEAVES = st.fixed_dictionaries({"a": TEXT, "n": NUMBERS})
ITEMS = st.recursive(
    LEAVES, lambda s: st.fixed_dictionaries({"a": TEXT, "n": NUMBERS, "items": st.lists(s, max_size=2)}), max_leaves=4
)
CLOSED, OPEN = Checker(ITEM), Checker({"type": "object"})


@seeded
@given(JUNK | TRICKY | DATA.map(json.dumps))
def test_nothing_but_a_readable_refusal_is_ever_raised(raw):
    for checker in (CLOSED, OPEN):
        try:
            arguments, _ = checker.check(raw)
        except InvalidArguments as error:
            assert 20 < len(str(error).encode()) < 5000
        else:
            assert checker.check(arguments) == (arguments, ())


@seeded
@given(st.dictionaries(TEXT, DATA, max_size=3))
def test_valid_arguments_come_back_unchanged(arguments):
    for raw in (arguments, json.dumps(arguments), json.dumps(arguments, ensure_ascii=False, indent=1)):
        assert repr(OPEN.check(raw)) == repr((arguments, ()))


def stringified(item):
    children = {"items": json.dumps([json.dumps(stringified(i)) for i in item["items"]])} if "items" in item else {}
    return {**item, "n": json.dumps(item["n"]), "note": None, **children}


@seeded
@given(ITEMS)
def test_each_repair_equals_the_clean_call(item):
    text = json.dumps(item)
    faults = [json.dumps(text), f"```json\n{text}\n```", repr(item), text[:-1] + ",}", text + text, stringified(item)]
    for raw in faults:
        arguments, repairs = CLOSED.check(raw)
        assert repr(arguments) == repr(item) and repairs


@seeded
@given(ITEMS, st.data())
def test_text_that_was_cut_off_is_never_accepted(item, data):
    for text in (json.dumps(item), repr(item)):
        with contextlib.suppress(InvalidArguments):
            raise AssertionError(OPEN.check(text[: data.draw(st.integers(1, len(text) - 1))]))
