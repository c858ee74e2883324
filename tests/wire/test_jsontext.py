import json

from hypothesis import given
from hypothesis import strategies as st

from foldline.wire import jsontext

TEXT = st.text(st.sampled_from('a"\\u d8\ud83d\ude00é,]'), max_size=8)
VALUES = st.recursive(st.none() | st.integers() | TEXT, lambda inner: st.lists(inner, max_size=3), max_leaves=6)


@given(st.lists(VALUES, max_size=5))
def test_pieces_are_the_clients_own_bytes_even_with_lone_surrogates(values):
    pieces = [json.dumps(value).encode() for value in values]
    body = b'{"a": 1, "messages": [ ' + b" , ".join(pieces) + b"]}"
    fields = jsontext.fields(body)
    assert list(map(bytes, jsontext.items(fields["messages"]))) == pieces
    assert json.loads(jsontext.join_fields(fields)) == json.loads(body)


def test_a_lone_surrogate_reads_as_the_replacement_character():
    assert jsontext.loads(rb'"\ud83d\ude00 \\ud83d \ud83d"') == "😀 \\ud83d \ufffd"
