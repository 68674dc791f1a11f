"""Whether a conversation's next turn comes from the prefix cache."""

import re

from workbench.core.values import Json
from workbench.probing import questions
from workbench.probing.examination import ServerExam
from workbench.probing.probes.length import Ruler
from workbench.probing.reply import ProbeReply
from workbench.probing.verdict import ProbeVerdict, failed, passed, server_fault, skipped

# Most caches work on a few tokens. Some have blocks of about 1,000, so a miss is tried with more.
_PREFIX_TOKENS = (200, 1200)
_LEAST_SHARE = 0.4
_LEAST_TIMED_MS = 100
_LEAST_SPEEDUP = 3
_VLLM_SETTING = re.compile(r'^vllm:cache_config_info.*enable_prefix_caching="(\w+)"', re.MULTILINE)


def is_hit(exam: ServerExam) -> ProbeVerdict:
    """The server reuses the first turn's prompt for the second."""
    is_on = _stated_setting(exam)
    ruler = Ruler(exam)
    for tokens in _PREFIX_TOKENS:
        first, second = _two_turns(exam, ruler, ruler.fitting(tokens))
        cached = _cached_tokens(second)
        if cached is not None and cached >= _LEAST_SHARE * (first.prompt_tokens or tokens):
            reason = f"The next turn took {cached:,} of its prompt's tokens from the cache."
            return passed(reason, first, second)
        if is_on is False:
            return _missed("The server says that its prefix cache is off.", first, second)
        if exam.server.engine.name == "llama.cpp":  # It has no blocks.
            break

    first_ms, second_ms = (1000 * reply.seconds for reply in (first, second))
    times = f"The first turn took {first_ms:,.0f} ms, and the next {second_ms:,.0f}"
    if cached is None and first_ms >= max(_LEAST_TIMED_MS, _LEAST_SPEEDUP * second_ms):
        return passed(f"{times}. The server does not report cache hits.", first, second)
    if cached is None:
        verdict = skipped(f"The server does not report cache hits. {times}.", first, second)
        return verdict.because([], "cache-report")
    if is_on:
        reason = "It missed, but the server says that its cache is on. Its blocks may be larger."
        return skipped(reason, first, second)
    seen = (
        f"The next turn repeats a prompt of {first.prompt_tokens or tokens:,} tokens, and "
        f"{cached:,} came from the cache. The prefix cache is off, or requests go to different "
        "replicas."
    )
    return _missed(seen, first, second)


def _two_turns(exam: ServerExam, ruler: Ruler, tokens: int) -> tuple[ProbeReply, ProbeReply]:
    opening = ruler.request_of(tokens)["messages"]
    further = [*opening, questions.assistant("OK."), questions.user("Say it again.")]
    first = exam.send({"messages": opening}, 1, prompt_tokens=tokens)
    second = exam.send({"messages": further}, 1, prompt_tokens=tokens + 50)
    return first, second


def _cached_tokens(reply: ProbeReply) -> int | None:
    exchange = reply.answer.exchange
    places = (
        ("usage", "prompt_tokens_details", "cached_tokens"),
        ("usage", "prompt_cache_hit_tokens"),
        ("timings", "cache_n"),
    )
    counts = (exchange.first(*keys) for keys in places)
    return next((count for count in counts if type(count) is int), None)


def _stated_setting(exam: ServerExam) -> bool | None:
    """Whether the cache is on, where the engine says. These report no hit unless asked to."""
    engine = exam.server.engine.name
    if engine == "sglang":
        info: Json = exam.connection.ask("/server_info") or exam.connection.ask("/get_server_info")
        is_off = info.get("disable_radix_cache")
        return not is_off if isinstance(is_off, bool) else None
    if engine == "vllm":
        metrics = "".join(chunk.data for chunk in exam.connection.send("/metrics").chunks)
        setting = _VLLM_SETTING.search(metrics)
        return {"True": True, "False": False}.get(setting[1]) if setting else None
    return None


def _missed(seen: str, *replies: ProbeReply) -> ProbeVerdict:
    message = f"{seen} So every turn pays for the whole conversation again."
    finding = server_fault("no-prefix-cache", message)
    return failed(seen, *replies).because([finding], "prefix-cache")
