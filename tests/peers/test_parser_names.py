"""Each of vLLM's and SGLang's parsers against our format of that name."""

import re

import pytest

import workbench as wb
from tests.parsing.named_outputs import (
    CALLS,
    CONTENT,
    REASONING,
    SPELLINGS,
    TIDE,
    TOOLS,
    WRITERS,
    answer_for,
    answer_in,
    calls_for,
    gist,
)
from tests.support import ROOT
from workbench.parsing.formats.names import file_data
from workbench.parsing.formats.registry import REGISTRIES
from workbench.parsing.serving.theirs import ParserPair, ServedOutput, read_with_theirs

pytestmark = pytest.mark.peers

WHOLE = (True,)
STREAMED = (False,)
BOTH = (True, False)

# vLLM's parser for Beam reads whatever a checkpoint describes. This describes the outputs here.
BEAM = {
    "start_anchor": "<|start|>assistant",
    "fields": {
        "thinking": {
            "open": "<|channel|>analysis<|message|>",
            "close": "<|end|><|start|>assistant",
        },
        "content": {"open": "<|channel|>final<|message|>", "close": "<|return|>"},
        "tool_calls": {
            "open_pattern": r" to=(?P<name>\w+)<\|channel\|>analysis <\|constrain\|>xml<\|message\|>",
            "close": ["<|end|><|start|>assistant", "<|call|>"],
            "repeats": True,
            "content": "xml-inline",
            "content_args": {"tag_pattern": r'name="(?P<key>\w+)">\n(?P<value>.*?)\n</rfl'},
            "transform": {
                "type": "function",
                "function": {"name": "{name}", "arguments": "{content}"},
            },
        },
    },
}

WITHOUT_DIGITS = [("get_tide", {key: TIDE[key] for key in TIDE if key != "postcode"}), CALLS[1]]
WITHOUT_LISTS = [("get_tide", {key: TIDE[key] for key in TIDE if key != "tags"}), CALLS[1]]
THINKS = answer_in("think")
SPLIT = (REASONING, CONTENT, [])
WIND = CALLS[1:]

# The calls on which both agree, and the ways of reading, where a difference below rules out others.
AGREED = {
    "vllm:functiongemma": (WITHOUT_DIGITS, BOTH),
    "vllm:muse_glimmer": (WITHOUT_DIGITS, BOTH),
    "sglang:muse": (WITHOUT_DIGITS, BOTH),
    "vllm:gigachat3": (CALLS[:1], BOTH),
    "sglang:gigachat3": (CALLS[:1], BOTH),
    "vllm:internlm": (CALLS[:1], BOTH),
    "vllm:hunyuan_a13b": (CALLS, WHOLE),
    "vllm:phi4_mini_json": (WITHOUT_LISTS, WHOLE),
}


def pair_of(name):
    server, _, parsers = name.partition(":")
    return ParserPair(server, *parsers.split("+"))


def theirs(process, pair, text, is_whole, thinking=None):
    template = BEAM if "beam" in pair.name and pair.server == "vllm" else None
    output = ServedOutput(text, TOOLS, thinking, response_template=template)
    outcome = read_with_theirs(process, pair, output, is_whole=is_whole)
    return outcome.raised or gist(outcome.message)


def ours(pair, text, thinking=None):
    return gist(wb.parse([text], pair.name, tools=TOOLS, thinking=thinking).message)


def names(role):
    return [(server, name) for server in REGISTRIES for name in getattr(REGISTRIES[server], role)]


def partner(server, name, role):
    """The parser that must run beside one whose format has headers for reasoning and calls alike."""
    registry = REGISTRIES[server]
    own, others = registry.tools, registry.reasoning
    if role == "reasoning":
        own, others = others, own
    family = own[name].format
    if family is None or (file_data(family)["version"] == 2 and family != "kimi_k3"):
        return ""
    return name if name in others else next(key for key in others if others[key].format == family)


@pytest.mark.parametrize("server", REGISTRIES)
def test_we_know_exactly_their_names(peer_parsers, server):
    registry = REGISTRIES[server]
    known = peer_parsers.names(server)
    assert set(known["tools"]) == {*registry.tools, registry.generic}
    assert set(known["reasoning"]) == {*registry.reasoning, registry.generic}


@pytest.mark.parametrize(("server", "name"), names("tools"))
def test_calls_with_typed_arguments(peer_parsers, server, name):
    pair = ParserPair(server, name, partner(server, name, "tools"))
    calls, ways = AGREED.get(f"{server}:{name}", (CALLS, BOTH))
    text = calls_for(server, name, calls)
    expected = ("", "", calls)
    if REGISTRIES[server].tools[name].format == "harmony":
        # This model thinks first, and a call is the end of its turn.
        text = answer_in("harmony").partition("<|channel|>final")[0] + WRITERS["harmony"](calls[:1])
        expected = (REASONING, "", calls[:1])
    assert ours(pair, text, False) == expected
    for is_whole in ways:
        assert theirs(peer_parsers, pair, text, is_whole, False) == expected


@pytest.mark.parametrize(("write", "pairs"), SPELLINGS)
def test_other_spellings(peer_parsers, write, pairs):
    for name in pairs.split():
        assert theirs(peer_parsers, pair_of(name), write(CALLS[:1]), True) == ("", "", CALLS[:1])


@pytest.mark.parametrize(("server", "name"), names("reasoning"))
def test_reasoning(peer_parsers, server, name):
    entry = REGISTRIES[server].reasoning[name]
    pair = ParserPair(server, partner(server, name, "reasoning"), name)
    text = answer_for(server, name)
    if entry.format is None:
        assert theirs(peer_parsers, pair, text, True)[0] == ours(pair, text)[0] == ""
        return
    if pair.name in ("vllm:+step3", "sglang:+cohere_command4"):
        text = text.partition(">")[2]  # The prompt has the opening marker.
    # vLLM streams the one with its tags, and the other by the ids of the model's own vocabulary.
    ways = WHOLE if pair.name in ("vllm:+ernie45", "vllm:+hunyuan_a13b") else BOTH
    assert ours(pair, text) == SPLIT
    for is_whole in ways:
        assert theirs(peer_parsers, pair, text, is_whole, True) == SPLIT


@pytest.mark.parametrize(("server", "name"), names("reasoning"))
def test_where_reasoning_starts_and_ends(peer_parsers, server, name):
    entry = REGISTRIES[server].reasoning[name]
    if entry.format is None or file_data(entry.format)["version"] == 1:
        return
    pair = ParserPair(server, reasoning_parser=name)
    markers = file_data(entry.format)["reasoning"]
    has_reasoning = bool(ours(pair, CONTENT)[0])
    assert has_reasoning == bool(theirs(peer_parsers, pair, CONTENT, False)[0])
    assert has_reasoning == (entry.start == "inside")
    if pair.name != "sglang:+k2_horizon":  # It refuses to be made with thinking off.
        assert bool(theirs(peer_parsers, pair, CONTENT, False, False)[0]) == entry.ignores_switch
    text = markers["open"] + REASONING + (entry.ends_at or "<tool_call>") + "x"
    ends = theirs(peer_parsers, pair, text, True, True)[0] == REASONING
    assert ends == bool(entry.ends_at)


def wrong_type(name):
    text = calls_for(*name.split(":"), [("get_tide", {"postcode": "76600"})])
    as_number = ("", "", [("get_tide", {"postcode": 76600})])
    return name, text, BOTH, None, as_number, ("", "", [("get_tide", {"postcode": "76600"})])


def unread(name, text, expected, thinking=None):
    """A case in which their parser leaves all of the text in the content."""
    return name, text, WHOLE, thinking, ("", text.strip(), []), expected


PARAMETERS = '<tool_call>{"name": "get_wind", "parameters": {"port": "Brest"}}</tool_call>'
SUFFIXED = re.sub(r"<(/?\w+)>", r"<\1:1a2b>", WRITERS["hy_v4"](WIND))
TWO_GIGACHAT = WRITERS["gigachat3"](CALLS)

# For each: the parser, an output, the ways of reading, `thinking`, their result, and ours.
DIFFERENCES = [
    wrong_type("vllm:functiongemma"),
    wrong_type("vllm:muse_glimmer"),
    wrong_type("sglang:muse"),
    unread("vllm:gigachat3", TWO_GIGACHAT, ("", "", CALLS)),
    unread("sglang:gigachat3", TWO_GIGACHAT, ("", "", CALLS)),
    (
        "vllm:internlm",
        WRITERS["internlm"](CALLS),
        BOTH,
        None,
        "ValueError: too many values to unpack (expected 2)",
        ("", "", CALLS),
    ),
    (
        "vllm:hunyuan_a13b",
        WRITERS["hunyuan_a13b"](WIND),
        STREAMED,
        None,
        ("", "<tool_calls>", WIND),
        ("", "", WIND),
    ),
    (
        "vllm:phi4_mini_json",
        WRITERS["phi4_mini_json"](CALLS),
        BOTH,
        None,
        ("", "", []),
        ("", "", CALLS),
    ),
    (
        "vllm:phi4_mini_json",
        WRITERS["phi4_mini_json"](WIND),
        STREAMED,
        None,
        ("", "", []),
        ("", "", WIND),
    ),
    unread("vllm:hermes", PARAMETERS, ("", "", WIND)),
    unread("vllm:pythonic", WRITERS["lfm2"](WIND), ("", "", WIND)),
    unread("vllm:internlm", WRITERS["interns1"](WIND), ("", "", WIND)),
    ("vllm:hy_v4", SUFFIXED, BOTH, None, ("", "", WIND), ("", SUFFIXED, [])),
    unread("vllm:+deepseek_v3", THINKS, SPLIT),
    unread("vllm:+hy_v3", THINKS, SPLIT),
    unread("vllm:+poolside_v1", THINKS, SPLIT),
    *(
        (f"{server}:+{name}", CONTENT, STREAMED, False, (CONTENT, "", []), ("", CONTENT, []))
        for server, name in names("reasoning")
        if REGISTRIES[server].reasoning[name].ignores_switch
    ),
    ("vllm:+step3", THINKS, BOTH, None, (f"<think>{REASONING}", CONTENT, []), SPLIT),
    (
        "sglang:+cohere_command4",
        answer_for("sglang", "cohere_command4"),
        STREAMED,
        None,
        (f"<|START_THINKING|>{REASONING}", CONTENT, []),
        SPLIT,
    ),
    unread("sglang:gpt-oss", WRITERS["harmony"](WIND), ("", "", WIND)),
    (
        "vllm:+ernie45",
        answer_in("ernie45"),
        STREAMED,
        None,
        (REASONING, f"<response>\n{CONTENT}\n</response>", []),
        SPLIT,
    ),
    ("vllm:+minimax_m2_append_think", "So.", BOTH, None, ("", "<think>So.", []), ("", "So.", [])),
    ("sglang:+minimax-append-think", "So.", BOTH, None, ("", "<think>So.", []), ("", "So.", [])),
]


@pytest.mark.parametrize("case", DIFFERENCES, ids=lambda case: case[0])
def test_a_deliberate_difference(peer_parsers, case):
    name, text, ways, thinking, their_result, our_result = case
    assert their_result != our_result
    assert ours(pair_of(name), text, thinking) == our_result
    for is_whole in ways:
        assert theirs(peer_parsers, pair_of(name), text, is_whole, thinking) == their_result


def test_the_manual_lists_these_differences_and_no_others():
    page = (ROOT / "docs/parser-names.md").read_text("utf-8")
    table = page.partition("## Where do ours differ?")[2].partition("\n## ")[0]
    cells = [row.split("|")[1] for row in table.splitlines() if row.startswith("| `")]
    listed = [name for cell in cells for name in re.findall("`(.+?)`", cell)]
    assert sorted(listed) == sorted(case[0] for case in DIFFERENCES)
    assert set(AGREED) <= set(listed)
