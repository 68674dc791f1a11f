"""A vocabulary that other processes can use without importing transformers, which takes seconds."""

from workbench.tokens.adapters import TransformersVocabulary
from workbench.tokens.tokenizer_copy import copy_of
from workbench.tokens.vocabulary import Vocabulary


def detached(vocabulary: Vocabulary) -> Vocabulary:
    """A vocabulary with the same results that is cheap to pickle.

    One that is a copy already, or that can't be copied exactly, is returned as it is.
    """
    if not isinstance(vocabulary, TransformersVocabulary):
        return vocabulary
    copy = copy_of(vocabulary.in_use)
    if copy is None:
        return vocabulary
    portable = TransformersVocabulary(copy, vocabulary.limits)
    portable.name = vocabulary.name
    portable.caveats = vocabulary.caveats
    return portable
