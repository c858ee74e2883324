"""The adapter for Anthropic's Messages. A user message that holds tool results has the role `tool` for the pipeline."""

from foldline.wire.messages import blocks, replies, requests, streams, withholding


class Messages:
    name = "messages"
    endpoint = "messages"
    ping = b'event: ping\ndata: {"type":"ping"}\n\n'

    split_request = staticmethod(requests.split_request)
    join_request = staticmethod(requests.join_request)
    plain_request = staticmethod(requests.plain_request)
    refused_addition = staticmethod(requests.refused_addition)
    view = staticmethod(blocks.view)
    user_message = staticmethod(blocks.user_message)
    result_message = staticmethod(blocks.result_message)
    rewrite = staticmethod(blocks.rewrite)
    rewrite_arguments = staticmethod(blocks.rewrite_arguments)
    unsigned = staticmethod(blocks.unsigned)
    read_reply = staticmethod(replies.read_reply)
    replay = staticmethod(replies.replay)
    error_body = staticmethod(replies.error_body)
    error_event = staticmethod(replies.error_event)
    read_stream = staticmethod(streams.read_stream)

    calls_in = staticmethod(withholding.calls_in)
    with_tools_off = staticmethod(withholding.with_tools_off)
    without_calls = staticmethod(withholding.without_calls)
    ending = staticmethod(withholding.ending)

    @staticmethod
    def restored(request: object, body: bytes) -> bytes:
        return body
