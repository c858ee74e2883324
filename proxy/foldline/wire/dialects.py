"""The adapters, by the names that settings and stored conversations use."""

from foldline.wire.chat import Chat
from foldline.wire.dialect import Dialect
from foldline.wire.messages import Messages
from foldline.wire.responses import Responses

DIALECTS: dict[str, Dialect] = {Chat.name: Chat(), Responses.name: Responses(), Messages.name: Messages()}
