"""A diff's changes turn one side into the other, and stay small when the sides are long."""

import random

import pytest

import workbench as wb
from tests.support import GRANITE, SMOL, assistant, user
from workbench.tokens.alignment import align

TAGGED = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}"
HEADED = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<stop>{% endfor %}"
SYSTEM_LAST = (
    "{% for m in messages[1:] + messages[:1] %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}"
)


def applied(changes, left, right):
    """The left side with each change made."""
    pieces = []
    done = 0
    for change in changes:
        assert change.left[0] > done or not pieces
        pieces += left[done : change.left[0]] + right[slice(*change.right)]
        done = change.left[1]
    return pieces + left[done:]


def removed(changes, left):
    return [piece for change in changes for piece in left[slice(*change.left)]]


@pytest.mark.parametrize("length", [0, 1, 30, 600, 20_000])
@pytest.mark.parametrize("kinds", [2, 500])
def test_changes_turn_left_into_right(length, kinds):
    chance = random.Random(length + kinds)
    pieces = ["\n", *map(str, range(kinds))]
    left = chance.choices(pieces, k=length)
    right = chance.choices(pieces, k=length // 2 + 1)
    assert applied(align(left, right), left, right) == right
    assert applied(align(right, left), right, left) == left


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_long_repeating_lists_are_aligned_piece_by_piece(separator):
    left = ["same", separator, "old", separator] * 10_000
    right = ["same", separator, "new", separator] * 10_000
    changes = align(left, right)
    assert applied(changes, left, right) == right
    assert removed(changes, left) == ["old"] * 10_000


def test_the_alignment_recovers_after_an_insertion_longer_than_its_window():
    shared = [str(number) for number in range(20_000)]
    left = ["start", *shared, "end"]
    right = ["inserted"] * 30_000 + shared
    assert removed(align(left, right), left) == ["start", "end"]


def test_a_long_chat_is_aligned_message_by_message():
    result = wb.diff([user("Go on."), assistant("Yes.")] * 1000, TAGGED, HEADED)
    assert removed(result.changes, result.left.pieces) == ["<end>"] * 2000


@pytest.mark.parametrize("templates", [(TAGGED, SYSTEM_LAST), (SYSTEM_LAST, TAGGED)])
def test_a_moved_message_leaves_the_others_aligned(templates):
    turns = [user(f"Question {number}") for number in range(1000)]
    result = wb.diff([{"role": "system", "content": "Rules"}, *turns], *templates)
    left = result.left.pieces
    assert applied(result.changes, left, result.right.pieces) == result.right.pieces
    assert len(removed(result.changes, left)) == 3


@pytest.mark.model
def test_two_tokenizers_are_aligned_on_the_same_characters():
    result = wb.diff("Tokyo 12345 is far. " * 2000, SMOL, GRANITE)
    assert len(result.changes) >= 2000
    for change in result.changes:
        left = "".join(result.left.pieces[slice(*change.left)])
        assert left == "".join(result.right.pieces[slice(*change.right)])
