"""The parser's records share nothing with their callers, or with each other."""

import workbench as wb
from tests.parsing.samples import HERMES, hermes_call, stream
from tests.support import codes, tool
from workbench.parsing.formats.load import shipped
from workbench.parsing.pieces import StandInTokens
from workbench.parsing.recorder import RecordingParser


def empty_diagram(parse):
    parse.diagram.states.clear()
    parse.diagram.edges.clear()
    parse.diagram.markers.clear()


def test_changing_the_arguments_does_not_change_a_parse():
    table = StandInTokens(shipped()["hermes"])
    chunks = table.split(HERMES)
    ids = [[table.id_of(chunk)] for chunk in chunks]
    tools = [tool("f", a="string")]
    parse = wb.parse(chunks, "hermes", tools=tools, tokenizer=table, token_ids=ids)
    before = parse.to_json()
    chunks.clear()
    ids[0].append(7)
    tools[0]["function"]["parameters"].clear()
    assert parse.to_json() == before


def test_changes_while_parsing_do_not_reach_the_record():
    tools = [tool("f", a="string")]
    parser = RecordingParser("hermes", tools=tools)
    parser.feed(hermes_call("f", {"a": 1})).clear()
    tools[0]["function"]["parameters"].clear()
    assert codes(parser.record()) == ["invalid-arguments"]


def test_changing_the_tools_does_not_change_a_check():
    tools = [tool("f", a="string")]
    check = wb.check_parser("Hi", "hermes", tools=tools)
    before = check.to_json()
    tools[0]["function"]["name"] = "g"
    assert check.to_json() == before


def test_changing_a_diagram_does_not_change_the_format():
    parse = wb.parse(HERMES, "hermes")
    before = parse.to_dict()["diagram"]
    empty_diagram(parse)
    again = wb.parse(HERMES, "hermes")
    assert again.to_dict()["diagram"] == before
    assert again.message.reasoning == "Hm."


def test_changing_a_streams_diagram_does_not_change_the_next():
    captured = stream({"content": "a"}, reason="stop")
    parse = wb.parse(captured)
    before = parse.to_dict()["diagram"]
    empty_diagram(parse)
    assert wb.parse(captured).to_dict()["diagram"] == before
