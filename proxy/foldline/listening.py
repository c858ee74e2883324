"""The socket that Foldline listens on."""

import os
import socket

from foldline.errors import SetupError
from foldline.settings import Settings

BACKLOG = 2048


def listening(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise SetupError(f"Cannot listen on {settings.host}:{settings.port}: {reason}. Try another --port.") from None
