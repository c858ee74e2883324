"""The adapter for OpenAI's chat completions."""

from foldline.wire.chat import editing, messages, replies, requests, streams, withholding


class Chat:
    name = "chat"
    endpoint = "chat/completions"
    ping = b": waiting\n\n"

    split_request = staticmethod(requests.split_request)
    join_request = staticmethod(requests.join_request)
    plain_request = staticmethod(requests.plain_request)
    refused_addition = staticmethod(requests.refused_addition)
    view = staticmethod(messages.view)
    user_message = staticmethod(editing.user_message)
    result_message = staticmethod(editing.result_message)
    rewrite = staticmethod(editing.rewrite)
    rewrite_arguments = staticmethod(editing.rewrite_arguments)
    unsigned = staticmethod(editing.unsigned)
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
