"""Small templates, each written in one of the ways in which real ones are."""

_ASK = "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"

SHARED_LINE = (
    "{% for m in messages %}{{ '<|' + m.role + '|>\\n' + m.content + '<|end|>\\n' }}{% endfor %}"
    "{{ '<|assistant|>\\n' if add_generation_prompt }}"
)
BRANCHES = """\
{#- One branch for each role. -#}
{%- for m in messages %}
    {%- if m.role == 'assistant' %}
        {{- '<|assistant|>\\n' + m.content + '<|end|>\\n' }}
    {%- elif m.role == 'user' or (m.role == 'system' and loop.first) %}
        {{- '<|' + m.role + '|>\\n' + m.content + '<|end|>\\n' }}
    {%- endif %}
{%- endfor %}
{{- '<|assistant|>\\n' if add_generation_prompt }}
"""
RAW_TEXT = """\
{% for m in messages %}
  {% if m.role == 'assistant' %}
<|assistant|>
  {{ m.content }}<|end|>

  {% else %}
    <|{{ m.role }}|>
{{ m.content }}<|end|>
  {% endif %}
{% endfor %}
{% if add_generation_prompt %}
<|assistant|>
{% endif %}
"""
STYLES = {
    "a shared line": SHARED_LINE,
    "branches": BRANCHES,
    "CRLF": BRANCHES.replace("\n", "\r\n"),
    "raw text": RAW_TEXT,
    "a macro": (
        "{% macro turn(m) %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endmacro %}"
        "{% for m in messages %}{{ turn(m) }}{% endfor %}" + _ASK
    ),
    "a variable that is read after the answer": (
        "{% for m in messages %}<|{{ m.role }}|>\n{% if m.role == 'assistant' %}{{ m.content }}"
        "{% set gap = '\\n\\n' %}<|end|>{% else %}{{ m.content }}{% set gap = '\\n' %}<|end|>"
        "{% endif %}{{ gap }}{% endfor %}" + _ASK
    ),
    "continue": (
        "{% for m in messages %}<|{{ m.role }}|>\n{% if m.role == 'assistant' %}{{ m.content }}"
        "<|end|>{% continue %}{% endif %}{{ m.content }}<|stop|>{% endfor %}" + _ASK
    ),
    "a loop over indexes": (
        "{% for i in range(messages | length) %}{{ '<|' ~ messages[i].role ~ '|>\\n' ~ "
        "messages[i].content ~ eos_token }}{% endfor %}" + _ASK
    ),
    "a header that holds the answer's first space": (
        "{% for m in messages %}{% set head = '<|' + m.role + '|> ' %}{{ '<|end|>' if not loop.first }}"
        "{{ head + m.content }}{% endfor %}<|end|>{{ '<|assistant|>' if add_generation_prompt }}"
    ),
    "turns that must alternate, with no stop token": (
        "{% for m in messages %}{% if m.role != loop.cycle('user', 'assistant') %}"
        "{{ raise_exception('Alternate.') }}{% endif %}{{ m.role + ': ' }}{{ m.content }}"
        "{{ ' ' if not loop.last }}{% endfor %}{{ ' assistant:' if add_generation_prompt }}"
    ),
    "no roles": "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}",
    "one output at the end": (
        "{% set ns = namespace(out=bos_token) %}{% for m in messages %}"
        "{% set ns.out = ns.out ~ '<|' ~ m.role ~ '|>\\n' ~ m.content ~ '<|end|>\\n' %}{% endfor %}"
        "{% if add_generation_prompt %}{% set ns.out = ns.out ~ '<|assistant|>\\n' %}{% endif %}"
        "{{ ns.out }}"
    ),
    "a loop in a macro": (
        "{% macro chat(turns) %}{% for m in turns %}<|{{ m.role }}|>\n{{ m.content }}"
        "{{ eos_token }}\n{% endfor %}{% endmacro %}{{ chat(messages) }}" + _ASK
    ),
    "a loop in a filter": "{% filter replace('\t', ' ') %}" + SHARED_LINE + "{% endfilter %}",
    "a turn that the next one ends": (
        "{% for m in messages %}{{ eos_token if not loop.first }}<|{{ m.role }}|>\n{{ m.content }}"
        "{% endfor %}{{ eos_token }}" + _ASK
    ),
}


def with_calls(arguments: str) -> str:
    """A template with tools, which writes a `call`'s arguments with this Jinja."""
    return (
        "{% if tools %}<|tools|>{{ tools | tojson }}{% endif %}"
        "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}"
        "{% for call in m.tool_calls %}<call>{{ call.function.name }} "
        + arguments
        + "</call>{% endfor %}<|end|>{% endfor %}"
        + _ASK
    )
