"""A real llama.cpp under load."""

import pytest

import workbench as wb
from tests.support import codes, problems, user

pytestmark = pytest.mark.peers


def test_many_short_requests_are_all_answered(llama_cpp):
    request = {"messages": [user("Count to ten.")], "max_tokens": 2, "temperature": 0}
    result = wb.sweep(request, url=llama_cpp, concurrency=[1, 2], runs=10)
    assert problems(result) == []
    assert [profile.runs for profile in result.profiles] == [10, 20]


def test_unique_prefixes_keep_the_prompt_out_of_the_cache(llama_cpp):
    request = {"messages": [{"role": "system", "content": "Be brief. " * 30}, user("Hi")]}
    request["max_tokens"] = 1

    def cached_percent(**options):
        result = wb.profile(request, url=llama_cpp, runs=1, **options)
        if "cached-prefill" not in codes(result):
            return 0
        return int(result.findings[-1].message.split()[3].rstrip("%"))

    assert cached_percent() > 90
    assert cached_percent(unique_prefixes=True) < 10
