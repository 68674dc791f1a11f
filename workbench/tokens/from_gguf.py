"""The tokenizer in a GGUF file, built to give the ids that llama.cpp gives.

transformers can read one too, but it splits the digits of SmolLM's kind wrongly, and breaks up
control tokens that are not ASCII, such as DeepSeek's. This also needs no torch.
"""

from functools import partial
from typing import TYPE_CHECKING

from workbench.core.errors import ModelError
from workbench.core.finding import Finding
from workbench.core.gguf import USER_DEFINED_TOKEN, Header
from workbench.tokens.adapters import ModelLimits, TransformersVocabulary
from workbench.tokens.gguf_splits import DEFAULT_SPLIT, SPLITS
from workbench.tokens.tokenizer_copy import TokenizerCopy
from workbench.tokens.tokenizer_types import TransformersTokenizer

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_SPACE = "▁"
_NO_LIMIT = 10**30
_FROM_THE_SOURCE = "Use the model that it was made from, and give this file with --template."


def gguf_vocabulary(header: Header, name: str) -> TransformersVocabulary:
    """The vocabulary of a GGUF file, with a caveat if its ids may not be llama.cpp's."""
    kind = header.tokenizer_value("model")
    if kind not in _BUILDERS or not header.tokens:
        what = f"a tokenizer of the kind {kind!r}, which can't be read here"
        raise ModelError(f"{name} has {what if kind else 'no tokenizer'}. {_FROM_THE_SOURCE}")
    try:
        backend = _BUILDERS[kind](header)
        _add_whole_tokens(backend, header)
        _add_framing(backend, header)
    except Exception as error:  # `tokenizers` raises no narrower class.
        raise ModelError(f"{name} has a damaged tokenizer ({error}). Download it again.") from error
    copy = TokenizerCopy(
        backend_json=backend.to_str(),
        name_or_path=name,
        all_special_ids=header.stop_ids,
        special_tokens_map=header.special_tokens,
        bos_token_id=header.token_id("bos"),
        eos_token_id=header.token_id("eos"),
        model_max_length=header.context_length or _NO_LIMIT,
        split_special_tokens=False,
    )
    limits = ModelLimits(frozenset(header.stop_ids), header.context_length)
    vocabulary = TransformersVocabulary(copy, limits, partial(_wrapped, copy, header.templates))
    rule = header.tokenizer_value("pre")
    if kind == "gpt2" and rule not in SPLITS:
        vocabulary.caveats = (_unknown_split(name, rule),)
    return vocabulary


def _byte_level(header: Header) -> "Tokenizer":
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

    split = SPLITS.get(header.tokenizer_value("pre"), DEFAULT_SPLIT)
    model = models.BPE(_ids_of(header), _listed_merges(header), ignore_merges=split.keeps_words)
    backend = Tokenizer(model)
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in split.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*steps, to_bytes])
    backend.decoder = decoders.ByteLevel()
    return backend


def _sentencepiece(header: Header) -> "Tokenizer":
    adds_space = header.tokenizer_value("add_space_prefix", True)
    return _with_byte_fallback(header, _implied_merges(header), adds_space=adds_space)


def _gemma4(header: Header) -> "Tokenizer":
    return _with_byte_fallback(header, _listed_merges(header), adds_space=False)


_BUILDERS = {"gpt2": _byte_level, "llama": _sentencepiece, "gemma4": _gemma4}


def _with_byte_fallback(
    header: Header, merges: list[tuple[str, str]], *, adds_space: bool
) -> "Tokenizer":
    """BPE over characters. The added space goes ahead of the text after each whole token too."""
    from tokenizers import Tokenizer, decoders, models, normalizers

    unknown = header.special_tokens.get("unk_token")
    backend = Tokenizer(models.BPE(_ids_of(header), merges, unk_token=unknown, byte_fallback=True))
    backend.normalizer = normalizers.Replace(" ", _SPACE)
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if adds_space:
        backend.normalizer = normalizers.Sequence([normalizers.Prepend(_SPACE), backend.normalizer])
        steps.append(decoders.Strip(" ", left=1))
    backend.decoder = decoders.Sequence(steps)
    return backend


def _ids_of(header: Header) -> dict[str, int]:
    return {text: token_id for token_id, text in enumerate(header.tokens)}


def _listed_merges(header: Header) -> list[tuple[str, str]]:
    merges = []
    for merge in header.tokenizer_value("merges", []):
        space = merge.index(" ", 1)
        merges.append((merge[:space], merge[space + 1 :]))
    return merges


def _implied_merges(header: Header) -> list[tuple[str, str]]:
    """Each way to join two tokens into a third, in the order of the third's score."""
    known = set(header.tokens)
    scores = header.tokenizer_value("scores") or [0.0] * len(header.tokens)
    merges = []
    for text, _ in sorted(zip(header.tokens, scores, strict=True), key=lambda pair: -pair[1]):
        for cut in range(len(text) - 1, 0, -1):
            if text[:cut] in known and text[cut:] in known:
                merges.append((text[:cut], text[cut:]))
    return merges


def _add_whole_tokens(backend: "Tokenizer", header: Header) -> None:
    from tokenizers import AddedToken

    tokens = header.tokens
    backend.add_tokens(
        [
            AddedToken(tokens[token_id], normalized=False, special=kind != USER_DEFINED_TOKEN)
            for token_id, kind in header.added_types.items()
        ]
    )


def _add_framing(backend: "Tokenizer", header: Header) -> None:
    """Have `add_special_tokens` add the BOS and the EOS that the file asks for."""
    from tokenizers.processors import TemplateProcessing

    split = SPLITS.get(header.tokenizer_value("pre"), DEFAULT_SPLIT)
    by_default = {"bos": header.tokenizer_value("model") != "gpt2" or split.adds_bos, "eos": False}
    added = []
    for name, default in by_default.items():
        token_id = header.token_id(name)
        if token_id is not None and header.tokenizer_value(f"add_{name}_token", default):
            added.append({"id": name, "ids": [token_id], "tokens": [header.tokens[token_id]]})
    names = {"$A", *(token["id"] for token in added)}
    order = [name for name in ("bos", "$A", "eos") if name in names]
    backend.post_processor = TemplateProcessing(single=order, special_tokens=added)


def _wrapped(copy: TokenizerCopy, templates: dict[str, str]) -> TransformersTokenizer:
    """The same tokenizer as one of transformers'."""
    from transformers import PreTrainedTokenizerFast

    tokenizer: TransformersTokenizer = PreTrainedTokenizerFast(
        tokenizer_object=copy.backend_tokenizer,
        name_or_path=copy.name_or_path,
        model_max_length=copy.model_max_length,
        chat_template=templates or None,
        **copy.special_tokens_map,
    )
    return tokenizer


def _unknown_split(name: str, rule: object) -> Finding:
    cause = f"splits text by the rule {rule!r}, which is not known here"
    if rule is None:
        cause = "does not say how text is split (it has no tokenizer.ggml.pre)"
    message = (
        f"{name} {cause}. GPT-2's rule was used, so the ids may differ from the model's, above "
        f"all in numbers and whitespace. {_FROM_THE_SOURCE}"
    )
    return Finding("approximate-tokenizer", "warning", message, "tokens")
