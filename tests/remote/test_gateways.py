"""Faults between the client and the model are given their own cause, and not a likelier one's."""

import pytest

import workbench as wb
from tests.remote.stand_ins import (
    CHAT,
    NOT_FOUND,
    answering,
    completion,
    encode,
    hf_prompt,
    logprobs,
    models,
    plain,
    rendering,
    sglang,
)
from tests.support import SMOL, assistant, codes, only, problems, tool, user

TOOLS = "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
OPENING = "{% if add_generation_prompt %}assistant: {% endif %}"
TEMPLATE = TOOLS + TURNS + OPENING
SYSTEM = {"role": "system", "content": "Answer in French."}
HISTORY = [user("Name a harbour."), assistant("Brest."), user("More."), assistant("Cork.")]
REQUEST = {"messages": [SYSTEM, *HISTORY, user("Another?")], "tools": [tool("tide", port="string")]}


def unchanged(body):
    return body


def without_tools(body):
    return {name: value for name, value in body.items() if name != "tools"}


def keeping(*indexes):
    return lambda body: body | {"messages": [body["messages"][index] for index in indexes]}


def replacing(old, new):
    def change(body):
        texts = [one | {"content": one["content"].replace(old, new)} for one in body["messages"]]
        return body | {"messages": texts}

    return change


def behind(gateway, template=TEMPLATE, *, is_shown=False, context=4096):
    """llama.cpp with one id a character. `is_shown` puts its prompt route behind the gateway too."""

    def prompt(body):
        return wb.render(body, template, adapt=False).text

    def answer(path, body):
        if path == "/props":
            settings = {"n_ctx": context}
            return 200, {"chat_template": template, "default_generation_settings": settings}
        if path == "/apply-template":
            return 200, {"prompt": prompt(gateway(body) if is_shown else body)}
        if path == CHAT:
            return 200, completion("Six.", (len(prompt(gateway(body))), 3))
        return rendering(template)(path, body)

    return answering(answer)


@pytest.mark.parametrize("is_shown", [False, True])
@pytest.mark.parametrize(
    ("gateway", "words"),
    [
        (without_tools, "leaves the tools out"),
        (keeping(1, 2, 3, 4, 5), "drops the system message"),
        (keeping(5), "drops messages[0] to messages[4]"),
        (keeping(0, 3, 4, 5), "drops messages[1] to messages[2]"),
    ],
)
def test_a_dropped_part_is_named_and_the_context_is_not_blamed(gateway, words, is_shown):
    with behind(gateway, is_shown=is_shown) as url:
        results = [wb.trace(REQUEST, url=url), wb.diff(REQUEST, TEMPLATE, url)]
    for result in results:
        assert problems(result) == codes(result, "error") == ["changed-request"]
        message = only(result, "changed-request").message
        assert words in message
        assert "gateway" in message


def test_a_dropped_system_message_is_named_though_the_default_one_is_longer():
    default = (
        "{% if messages[0].role != 'system' %}system: You are a helpful assistant.\n{% endif %}"
    )
    with behind(keeping(1, 2, 3, 4, 5), default + TEMPLATE) as url:
        assert only(wb.trace(REQUEST, url=url), "changed-request").path == "messages[0]"


def test_two_servers_that_show_one_prompt_differ_by_their_counts():
    with behind(unchanged) as sound, behind(without_tools) as broken:
        assert codes(wb.diff(REQUEST, sound, broken)) == ["changed-request"]
        assert codes(wb.diff(REQUEST, TEMPLATE, sound)) == []


@pytest.mark.parametrize(
    ("gateway", "context", "is_context_blamed"),
    [(replacing("Name a harbour.", ""), 4096, False), (keeping(5), 256, True)],
)
def test_the_context_is_blamed_only_if_the_prompt_does_not_fit(gateway, context, is_context_blamed):
    with behind(gateway, context=context) as url:
        message = only(wb.trace(REQUEST, url=url), "truncated-prompt").message
    assert ("--ctx-size" in message) == is_context_blamed
    assert ("gateway" in message) != is_context_blamed


@pytest.mark.model
def test_a_count_alone_shows_dropped_turns(tokenizer):
    request = {"messages": REQUEST["messages"]}
    counted = len(encode(tokenizer, hf_prompt(tokenizer, keeping(0, 5)(request))))
    with answering(plain(completion("Six.", (counted, 2)))) as url:
        finding = only(wb.trace(request, SMOL, url=url), "changed-request")
    assert "drops messages[1] to messages[4]" in finding.message


def test_one_token_more_than_the_ids_shown_is_no_bos():
    with behind(replacing("Brest", "[CITY]")) as url:
        message = only(wb.trace(REQUEST, url=url), "token-count-mismatch").message
    assert "gateway" in message
    assert "BOS" not in message


def test_a_diff_says_that_the_chat_route_did_not_confirm_the_prompt():
    def only_rendering(path, body):
        return NOT_FOUND if path == CHAT else rendering(TEMPLATE)(path, body)

    with answering(only_rendering) as url:
        result = wb.diff([user("Hi")], TEMPLATE, url)
    assert (result.changes, codes(result)) == ([], ["unchecked-prompt"])


@pytest.mark.parametrize(
    ("template", "lost"),
    [
        (
            TEMPLATE.replace("in messages", "in messages if m.role != 'system'"),
            "messages[0].content",
        ),
        (TEMPLATE.replace("tool | tojson", "tool.function.name"), "tools[0].function.parameters"),
        (TEMPLATE.replace("{{ m.role }}:", "{{ m.role }}>"), None),
    ],
)
def test_another_template_is_one_cause_and_an_error_if_it_loses_a_part(template, lost):
    with behind(unchanged, template) as url:
        (finding,) = wb.diff(REQUEST, TEMPLATE, url).findings
    assert (finding.code, finding.severity) == ("other-template", "error" if lost else "warning")
    assert lost is None or lost in finding.message


@pytest.mark.model
def test_ids_that_are_parts_of_characters_show_no_other_model(tokenizer):
    request = {"messages": [user("".join(map(chr, range(0x1F400, 0x1F440))))]}
    ids = [1, *encode(tokenizer, hf_prompt(tokenizer, request))]
    with answering(sglang(tokenizer, lambda _: ids)) as url:
        assert codes(wb.diff(request, SMOL, url)) == ["double-bos"]


def test_the_advice_on_a_prefill_names_both_fields():
    def prefilling(body):
        return body | {"continue_final_message": True, "add_generation_prompt": False}

    request = {"messages": HISTORY[:2]}
    with behind(prefilling, is_shown=True) as url:
        trace = wb.trace(request, url=url)
        assert wb.diff(prefilling(request), TEMPLATE, url).findings == []
    advising = [one.message for one in trace.findings if "continue_final_message" in one.message]
    assert len(advising) == 2
    assert all("add_generation_prompt to false" in message for message in advising)


@pytest.mark.parametrize(
    ("pieces", "content", "finish", "is_ignored"),
    [
        (["Saint", "-D", "enis.", ""], "Saint-Denis.", "stop", True),
        (["Saint", "-D", "enis"], "Saint-Denis", "length", True),
        (["Saint", "-D"], "Saint-D", "stop", False),  # As with include_stop_str_in_output.
        (["Saint", "-D"], "Saint", "stop", False),
        (["Saint", "-D", "enis"], "Saint", "stop", False),  # One step made several tokens.
    ],
)
def test_a_stop_string_ends_the_raw_output_only_if_it_ended_the_answer(
    pieces, content, finish, is_ignored
):
    whole = completion(content, (9, len(pieces)), finish, {"logprobs": logprobs(pieces)})
    with answering(plain(whole)) as url:
        trace = wb.trace({"messages": [user("Another?")], "stop": ["-D"]}, url=url)
    assert (trace.server.raw_output, trace.parse.served.changes) == (content, [])
    assert codes(trace, "error") == (["ignored-field"] if is_ignored else [])


@pytest.mark.parametrize("status", [400, 500])
def test_a_refusal_is_not_taken_for_a_server_that_tells_nothing(status):
    def refusing(path, body):
        return models("llamacpp") if body is None else (status, {"error": {"message": "No."}})

    with answering(refusing) as url:
        trace = wb.trace([user("Hi")], url=url)
    assert "refused the request" in only(trace, "unchecked-prompt").message
