"""Posts an event to an operator's webhook."""

import asyncio

import aiohttp
import msgspec
from pydantic import SecretStr

from foldline import log

_PAUSES_S = (0, 1, 5)
_TIMEOUT = aiohttp.ClientTimeout(total=10)


async def post(url: SecretStr, owner: str, event: dict[str, object]) -> None:
    body, headers = msgspec.json.encode(event), {"Content-Type": "application/json"}
    async with aiohttp.ClientSession(timeout=_TIMEOUT, headers=headers, raise_for_status=True) as session:
        for pause_s in _PAUSES_S:
            await asyncio.sleep(pause_s)
            try:
                async with session.post(url.get_secret_value(), data=body, allow_redirects=False):
                    return
            except (aiohttp.ClientError, TimeoutError) as error:
                log.warning("webhook_failed", owner=owner, reason=type(error).__name__)
