"""How byte-level tokenizers cut text into words, by the name in a GGUF's `tokenizer.ggml.pre`.

The file holds only that name. Each pattern is part of its models' definition.
"""

from typing import NamedTuple


class Split(NamedTuple):
    """Patterns that cut text, one after another.

    With `keeps_words`, a word that is a token is not built from merges. `adds_bos` holds unless
    the file says otherwise.
    """

    patterns: tuple[str, ...]
    keeps_words: bool = False
    adds_bos: bool = False


_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORD = rf"(?:{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*)"
_DIGIT = r"\p{N}"
_THREE_DIGITS = r"\p{N}{1,3}"

_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"
_LLAMA3 = rf"{_SUFFIX}|{_LEAD}\p{{L}}+|{_THREE_DIGITS}|{_SIGNS}[\r\n]*|{_SPACES}"
_QWEN2 = rf"{_SUFFIX}|{_LEAD}\p{{L}}+|{_DIGIT}|{_SIGNS}[\r\n]*|{_SPACES}"
_QWEN35 = (
    rf"{_SUFFIX}|{_LEAD}[\p{{L}}\p{{M}}]+|{_DIGIT}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
)
_TEKKEN = rf"{_CASED_WORD}|{_DIGIT}|{_SIGNS}[\r\n/]*|{_SPACES}"
_GPT4O = rf"{_CASED_WORD}{_SUFFIX}?|{_THREE_DIGITS}|{_SIGNS}[\r\n/]*|{_SPACES}"
_HAN_AND_KANA = "[\u4e00-\u9fa5\u3040-\u30ff]+"
_DEEPSEEK3 = (
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
    + _SPACES
)

WORD_PATTERNS = (_GPT2, _LLAMA3, _QWEN2, _QWEN35, _TEKKEN, _GPT4O)
"""Each of these cuts a text before every space that follows a visible character."""
NUMBER_PATTERNS = (_DIGIT, _THREE_DIGITS)

DEFAULT_SPLIT = Split((_GPT2,))

_NAMES = {
    DEFAULT_SPLIT: "gpt-2 phi-2 mpt olmo granite-docling exaone4",
    Split((_DIGIT, _GPT2)): "smollm starcoder refact command-r codeshell exaone minerva-7b",
    Split((_LLAMA3,)): "dbrx smaug-bpe glm4 chatglm-bpe",
    Split((_LLAMA3,), keeps_words=True, adds_bos=True): (
        "llama3 llama-v3 llama-bpe falcon3 falcon-h1 pixtral lfm2"
    ),
    Split((_QWEN2,)): "qwen2 deepseek-r1-qwen stablelm2 hunyuan",
    Split((_QWEN35,)): "qwen35",
    Split((_TEKKEN,), keeps_words=True, adds_bos=True): "tekken",
    Split((_GPT4O,)): "gpt-4o llama4 minimax-m2",
    Split((_THREE_DIGITS, _HAN_AND_KANA, _DEEPSEEK3)): "deepseek-v3 hunyuan-dense",
}
SPLITS = {name: split for split, names in _NAMES.items() for name in names.split()}
