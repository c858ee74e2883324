import pytest

from foldline.wire.inserts import own_words, standing_in


@pytest.mark.parametrize(
    ("text", "own", "standing"),
    [
        ("<system-reminder>a</system-reminder>\nHi", "Hi", 1),
        ("# AGENTS.md instructions for /a\n\n<INSTRUCTIONS>\nI like tabs.\n</INSTRUCTIONS>\nHi", "Hi", 1),
        ("<retrieved_context>a</retrieved_context> Hi", "Hi", 0),
        ("What is <system-reminder> for? And </b>?", "What is <system-reminder> for? And </b>?", 0),
    ],
)
def test_an_apps_blocks_are_told_from_the_users_words(text, own, standing):
    assert (own_words(text), len(standing_in(text))) == (own, standing)
