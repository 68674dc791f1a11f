"""Made-up secrets of every kind, and a search for them in whatever is shared."""

import html
import json
import string
from contextlib import suppress
from urllib.parse import unquote

from workbench.views.assets import script, stylesheet

PATTERNS = [r"Project \w+ \d+", r"客户\w{3}"]
_ALNUM = string.ascii_letters + string.digits


def plant(chance):
    """Secrets, each with a text that holds it. None is real: they are drawn here."""

    def drawn(length, alphabet=_ALNUM):
        return "".join(chance.choices(alphabet, k=length - 2)) + chance.choice("QXZ") + "7"

    pem = "\n".join(drawn(64) for _ in range(3))
    name = "".join(chance.choices("bcdfgkqvxz", k=9))
    forms = [
        ("sk-" + drawn(chance.randint(20, 60)), "{}"),
        ("sk-ant-api03-" + drawn(93) + "AA", "{}"),
        ("ghp_" + drawn(36), "{}"),
        ("hf_" + drawn(34), "{}"),
        ("AKIA" + drawn(16, string.ascii_uppercase), "{}"),
        ("shpat_" + "".join(chance.choices("0123456789abcdef", k=32)), "{}"),
        (f"eyJ{drawn(20)}.eyJ{drawn(30)}.{drawn(43)}", "{}"),
        (drawn(32), "Authorization: Bearer {}"),
        (drawn(24), "export STORE_API_KEY={}"),
        (drawn(6) + "!é/" + drawn(6), 'password: "{}"'),
        (drawn(14), "postgres://app:{}@db.internal/main"),
        (drawn(20), "https://api.test/v1?size=2&access_token={}"),
        (pem, "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----"),
        (f"{name}.{drawn(4)}+x@{name[::-1]}.co.uk", "<{}>"),
        (f"Project Mü{name} {chance.randint(10**8, 10**9)}", "{}"),
        ("客户" + "".join(chance.choices("鑫淼焱垚犇骉", k=3)), "{}"),
    ]
    return [(secret, form.format(secret)) for secret, form in forms]


def _strings(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, str):
        yield value
        if value.startswith(("{", "[")):
            with suppress(ValueError):
                yield from _strings(json.loads(value))


def _columns(value, path, columns):
    """All strings and all numbers, gathered by their fields' paths, as a stream's pieces are."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            value = json.loads(value) if len(value) > 20 else value
    if isinstance(value, dict):
        for name, item in value.items():
            _columns(item, (*path, name), columns)
    elif isinstance(value, list):
        for item in value:
            _columns(item, path, columns)
    elif isinstance(value, str | int):
        columns.setdefault((path, type(value)), []).append(value)


def readings(record, decode=None):
    """Every text that can be read in a record's JSON and in its page, which has its text view.

    Each field's pieces are joined, and each field's numbers are taken as ids and as bytes.
    """
    saved = record.to_json()
    data = json.loads(saved)
    page = record.to_html().replace(script(), "").replace(stylesheet(), "")
    yield from (saved, page, html.unescape(page))
    yield from (unquote(text) for text in set(_strings(data)))
    columns = {}
    _columns(data, (), columns)
    for (_, kind), values in columns.items():
        if kind is str:
            yield "".join(values)
        elif kind is int:
            yield bytes(value for value in values if 0 <= value < 256).decode(errors="ignore")
            if decode is not None:
                yield decode(values)


def found_secrets(record, secrets, decode=None):
    """The secrets of which eight telling characters in a row, or all, can still be read."""
    everything = "\0".join(readings(record, decode))
    found = []
    for secret in secrets:
        telling = secret.removeprefix("sk-ant-api03-").removeprefix("Project ")
        parts = [telling[start : start + 8] for start in range(0, max(len(telling) - 7, 1), 4)]
        if any(part in everything for part in parts):
            found.append(secret)
    return found
