import pytest

from foldline.wire.overflow import read_overflow


@pytest.mark.parametrize(
    ("body", "window", "prompt"),
    [
        ("maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens", 8192, 9000),
        ("maximum context length is 4096 tokens. However, you requested 5000 tokens (4500 in the messages", 4096, 4500),
        ('{"type":"exceed_context_size_error","n_prompt_tokens":3000,"n_ctx":2048}', 2048, 3000),
        ("prompt is too long: 210,000 tokens \\u003e 200,000 maximum", 200_000, 210_000),
        (
            "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
            1_048_576,
            1_200_000,
        ),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32_768, 40_000),
        ("Your input exceeds the context window of this model.", None, None),
    ],
)
def test_each_providers_wording_gives_its_numbers(body, window, prompt):
    assert read_overflow(400, body.encode()) == (window, prompt)


def test_other_errors_are_not_overflows():
    assert read_overflow(400, b"max_tokens is too large") is None
    assert read_overflow(429, b"maximum context length") is None
