"""Ids are stored, and a resend must find them again after an upgrade. If this fails, the store's format has changed."""

import json

from foldline.context.tokens import Meter
from foldline.history.path import WHOLE, Path
from foldline.wire.chat import Chat
from tests.support.talk import calls, result, user


def test_a_paths_id_is_stable():
    look = user(
        [{"type": "text", "text": "Look."}, {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]
    )
    messages = [
        Meter().measure(Chat(), json.dumps(m).encode())
        for m in (look, calls("a", arguments='{"b": 1.0, "a": "é"}'), result("a"))
    ]
    assert Path(WHOLE, []).extended(messages).tip.hex() == "844066ffb89f08761214d4da5199e075"
