"""Users' patterns and schemas give the results of `re` and jsonschema, and always end."""

import json
import random
import re
import socket
import warnings

import pytest

import workbench as wb
from tests.parsing.samples import hermes_call, piece, stream
from workbench.core import limits
from workbench.parsing.allowance import Allowance
from workbench.parsing.arguments import schema_problem
from workbench.parsing.patterns import find

ENDLESS = r"(?P<name>(\w|\w\w)+)$"
NAME = "get_the_current_weather_in_a_city_now_" * 3 + "!"
CALLS = """
start = "content"
[markers]
begin = "<call>"
end = "</call>"
[punctuation]
colon = ":"
[states.content]
text = "content"
on = { begin = "name" }
[states.name]
text = "name"
pattern = 'PATTERN'
on = { colon = "arguments" }
[states.arguments]
text = "json"
on = { end = "content" }
"""
KEYS = CALLS.replace("pattern = 'PATTERN'", "").replace('"json"', "\"key\"\npattern = 'PATTERN'")
HEADERS = """
start = "header"
markers = { colon = ":" }
states.content.text = "content"
states.header.text = "header"
states.header.on.colon = { to = "content", choose = [{ pattern = 'PATTERN', to = "content" }] }
"""


@pytest.fixture
def little_time(monkeypatch):
    monkeypatch.setattr(limits, "MATCH_SECONDS", 0.03)
    monkeypatch.setattr(limits, "MATCH_SECONDS_PER_MB", 0)


def codes(result):
    return [finding.code for finding in result.findings]


def parse_call(schema, arguments):
    tools = [{"name": "f", "parameters": schema}]
    return wb.parse(hermes_call("f", arguments), "hermes", tools=tools)


def random_pattern(chance, depth=0):
    atoms = [
        *[
            r"a",
            r"b",
            r"B",
            r"é",
            r".",
            r"^",
            r"$",
            r"\w",
            r"\W",
            r"\s",
            r"\S",
            r"\d",
            r"\b",
            r"\B",
            r"\Z",
            r"\A",
            r"\n",
            r"\1",
            r"[^a]",
            r"[a-c\d]",
            r"[^\W\d]",
        ]
    ]
    atoms += ["[[:alpha:]]", "a{e}", r"[\S\n]", " ", "#"]
    groups = ["(", "(?:", "(?P<name>", "(?=", "(?!", "(?<=", "(?>", "(?i:", "(?a:", "(?s:", "(?m:"]
    pattern = ""
    for _ in range(chance.randint(1, 3)):
        if depth < 2 and chance.random() < 0.3:
            pattern += f"{chance.choice(groups)}{random_pattern(chance, depth + 1)})"
        else:
            pattern += chance.choice(atoms)
        pattern += chance.choice(["", "", "", "", "|", "*", "+", "?", "+?", "{2}", "{,2}"])
    return pattern


def outcome(found):
    return found and (found.span(), found.groupdict())


def test_patterns_give_what_re_gives():
    chance = random.Random(0)
    compared = 0
    for _ in range(400):
        source = chance.choice(["", "", "(?i)", "(?x)", "(?ms)"]) + random_pattern(chance)
        try:
            with warnings.catch_warnings(action="ignore"):
                pattern = re.compile(source)
        except re.error:
            continue
        allowance = Allowance()
        for _ in range(8):
            text = "".join(chance.choices("aaAbBéÉ1²_ \n\x1c\u0301:]{e}", k=chance.randint(0, 6)))
            with allowance.spending(), warnings.catch_warnings(action="ignore"):
                found = find(source, "search", text, allowance)
            assert outcome(found) == outcome(pattern.search(text)), (source, text)
            compared += 1
    assert compared > 1000


def test_a_repeat_in_a_repeat_ends():
    spec = CALLS.replace("PATTERN", r"(?P<name>(\w+_?)+)$")
    result = wb.parse("<call>get_the_current_weather_in_a_city_now!:{}</call>", spec)
    assert result.message.tool_calls == []
    assert "discarded-text" in codes(result)
    assert wb.parse("<call>get_tide:{}</call>", spec).message.tool_calls[0].function.name == (
        "get_tide"
    )


@pytest.mark.parametrize(
    ("spec", "output"),
    [(CALLS, f"<call>{NAME}:{{}}</call>"), (KEYS, f"<call>f:{NAME}</call>"), (HEADERS, f"{NAME}:")],
    ids=["name", "key", "choose"],
)
def test_a_formats_endless_pattern_is_stopped_and_named(spec, output, little_time):
    result = wb.parse(output * 2000, spec.replace("PATTERN", ENDLESS))
    (stopped,) = [finding for finding in result.findings if finding.code == "work-limit"]
    assert stopped.subject == ENDLESS


def test_a_check_with_a_stopped_pattern_does_not_pass(little_time):
    spec = CALLS.replace("PATTERN", ENDLESS)
    output = f"<call>{NAME}:{{}}</call>"
    check = wb.check_parser(output, spec)
    assert not check.passed
    assert codes(check) == ["work-limit"]
    assert "work-limit" in codes(wb.compare_parser(output, spec, parser=None))


def test_a_pattern_that_would_fill_the_memory_is_not_compiled():
    spec = CALLS.replace("PATTERN", "(?P<name>((a{2000}){2000}){2000})")
    assert "PATTERN_PARTS" in wb.parse("<call>a:{}</call>", spec).findings[0].message


@pytest.mark.parametrize(
    "change",
    [
        ("PATTERN", "a{99999999999999999999}"),
        ("PATTERN", "(" * 2000 + ")" * 2000),
        ('"<call>"', json.dumps("a" * 2000)),
        ("[markers]", "[markers]\n" + "".join(f'm{n} = "<{n}>"\n' for n in range(300))),
        ('{ end = "content" }', '{ end = { to = "arguments", keep = true } }'),
    ],
    ids=["count", "nesting", "long marker", "many markers", "keep in a circle"],
)
def test_a_format_that_could_not_be_run_is_refused(change):
    spec = CALLS.replace(*change).replace("PATTERN", "(?P<name>.+)")
    with pytest.raises(wb.WorkbenchError) as caught:
        wb.StreamParser(spec)
    assert caught.value.code == "invalid-format"


def doubling(keyword):
    """A schema that has 2**60 ways through it."""
    levels = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    last = {"type": "string"} if keyword == "anyOf" else {}
    return {"$ref": "#/$defs/d0", "$defs": {**levels, "d60": last}}


KEY_PATTERN = {"patternProperties": {ENDLESS: {}}}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
UNCHECKABLE = {
    "pattern": {"properties": {"a": {"pattern": ENDLESS}}},
    "another draft inside": {"properties": {"a": {**DRAFT_7, "pattern": ENDLESS}}},
    "propertyNames": {**DRAFT_7, "propertyNames": {"pattern": ENDLESS}},
    "patternProperties": KEY_PATTERN,
    "additionalProperties": {"additionalProperties": False, **KEY_PATTERN},
    "unevaluatedProperties": {"unevaluatedProperties": False, **KEY_PATTERN},
    "anyOf": doubling("anyOf"),
    "allOf": doubling("allOf"),
    "a circle": {"$ref": "#"},
    "a broken pattern": {"properties": {"a": {"pattern": "("}}},
    "an unknown type": {"properties": {"a": {"type": "text"}}},
}


@pytest.mark.parametrize("name", UNCHECKABLE)
def test_a_call_that_was_not_checked_is_not_reported_as_clean(name, little_time):
    assert codes(parse_call(UNCHECKABLE[name], {"a": NAME, NAME: 1})) == ["unchecked-arguments"]


def test_a_streams_calls_share_one_limit(little_time):
    arguments = json.dumps({"a": NAME})
    deltas = [piece(index, name="f", arguments=arguments) for index in range(2000)]
    result = wb.parse(stream(*deltas), tools=[{"name": "f", "parameters": UNCHECKABLE["pattern"]}])
    assert set(codes(result)) == {"unchecked-arguments"}
    assert repr(ENDLESS) in result.findings[0].message


def test_a_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        (finding,) = parse_call({"$schema": url, "$ref": url}, {}).findings
        with pytest.raises(BlockingIOError):
            server.accept()
    assert url in finding.message


def test_a_long_list_of_unique_objects_is_checked():
    schema = {"properties": {"a": {"uniqueItems": True}}}
    items = [{"n": number} for number in range(10_000)]
    assert codes(parse_call(schema, {"a": [*items, {"n": True}]})) == []
    assert codes(parse_call(schema, {"a": [*items, {"n": 7.0}]})) == ["invalid-arguments"]


def test_a_long_chain_of_references_still_types_a_value():
    chain = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(2000)}
    chain["d2000"] = {"type": "string"}
    schema = {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": chain}
    output = "<tool_call><function=f><parameter=a>1</parameter></function></tool_call>"
    result = wb.parse(output, "qwen3_coder", tools=[{"name": "f", "parameters": schema}])
    assert result.message.tool_calls[0].function.arguments == '{"a": "1"}'


def random_schema(chance, depth=0):
    if depth == 3:
        return chance.choice([True, False, {"type": "integer"}, {"pattern": "^a"}])
    schema = {}
    singles = ["additionalProperties", "unevaluatedProperties", "unevaluatedItems", "items"]
    singles += ["if", "then", "else"]
    maps = ["properties", "patternProperties", "dependentSchemas"]
    for keyword in chance.sample([*singles, *maps, "allOf", "anyOf", "uniqueItems"], 3):
        inner = random_schema(chance, chance.choice([depth + 1, 3]))
        if keyword in maps:
            schema[keyword] = {chance.choice("ab"): inner}
        elif keyword in singles:
            schema[keyword] = inner
        else:
            schema[keyword] = True if keyword == "uniqueItems" else [inner, {"required": ["b"]}]
    return schema


def test_schemas_give_what_jsonschema_gives():
    from jsonschema import Draft202012Validator

    chance = random.Random(0)
    values = [{"a": 1}, {"ab": "a", "b": {"a": "b"}}, {"a": [1, 1.0], "b": [1, True]}, [1, "a"]]
    for _ in range(300):
        schema = random_schema(chance)
        for value in values:
            is_valid = Draft202012Validator(schema).is_valid(value)
            assert (schema_problem(value, schema) is None) == is_valid, (schema, value)
