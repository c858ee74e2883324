"""A recorded conversation, from one line of JSON."""

from functools import partial

import msgspec
from msgspec import Struct

from foldline.context.tokens import Meter
from foldline.errors import SetupError
from foldline.history.archive import dialect_of, read_messages
from foldline.wire import jsontext
from foldline.wire.chat import Chat
from foldline.wire.jsontext import Json, JsonError
from foldline.wire.message import Message, View


class Question(Struct, frozen=True):
    question: str
    evidence: list[str] = []


class Recording(Struct, frozen=True):
    id: str
    messages: list[Message]  # With the instructions.
    tools: Json | None
    questions: list[Question]

    @property
    def replies(self) -> list[int]:
        """The index of each message that a model wrote in answer to the one before."""
        roles = [message.role for message in self.messages]
        return [at for at in range(1, len(roles)) if roles[at] == "assistant" and roles[at - 1] in ("user", "tool")]


def recording_from(line: bytes, unnamed: str, meter: Meter) -> Recording:
    """Raises SetupError."""
    try:
        fields = jsontext.fields(line)
        questions = msgspec.convert(jsontext.loads(fields.get("questions", b"null")) or [], list[Question])
        name, tools = jsontext.loads(fields.get("id", b"null")), fields.get("tools")
        dialect = dialect_of(fields)
        if tools is not None:
            meter.count_schema(tools)
    except JsonError as error:
        raise SetupError(f"the line {error}") from None
    except msgspec.ValidationError as error:
        raise SetupError(f"questions: {error}") from None
    messages = read_messages(fields, partial(meter.measure, dialect))
    if dialect.name != Chat.name:
        messages = [meter.measure(Chat(), raw) for message in messages for raw in _as_chat(dialect.view(message.raw))]
    recording = Recording(unnamed if name is None else str(name), messages, tools, questions)
    if not recording.replies:
        raise SetupError("messages must hold a user's message and an assistant's reply to it")
    return recording


def _as_chat(view: View) -> list[bytes]:
    """Its text and its calls, which are all that the measures read."""
    if view.answers:
        return [Chat.result_message(call, "" if at else view.text) for at, call in enumerate(view.answers)]
    calls = [{"id": call.id, "function": {"name": call.name, "arguments": call.arguments}} for call in view.calls]
    return [jsontext.dumps({"role": view.role, "content": view.text, **({"tool_calls": calls} if calls else {})})]
