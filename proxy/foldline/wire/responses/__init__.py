"""The adapter for OpenAI's Responses.

For the pipeline, a run of items that the model wrote is one assistant message, so reasoning stays with what follows it.
Such a message is stored as a JSON array of its items.
"""

from foldline.wire.responses import items, replies, requests, streams, withholding


class Responses:
    name = "responses"
    endpoint = "responses"
    ping = b": waiting\n\n"

    split_request = staticmethod(requests.split_request)
    join_request = staticmethod(requests.join_request)
    plain_request = staticmethod(requests.plain_request)
    refused_addition = staticmethod(requests.refused_addition)
    view = staticmethod(items.view)
    user_message = staticmethod(items.user_message)
    result_message = staticmethod(items.result_message)
    rewrite = staticmethod(items.rewrite)
    rewrite_arguments = staticmethod(items.rewrite_arguments)
    unsigned = staticmethod(items.unsigned)
    read_reply = staticmethod(replies.read_reply)
    restored = staticmethod(replies.restored)
    replay = staticmethod(replies.replay)
    error_body = staticmethod(replies.error_body)
    error_event = staticmethod(replies.error_event)
    read_stream = staticmethod(streams.read_stream)

    calls_in = staticmethod(withholding.calls_in)
    with_tools_off = staticmethod(withholding.with_tools_off)
    without_calls = staticmethod(withholding.without_calls)
    ending = staticmethod(withholding.ending)
