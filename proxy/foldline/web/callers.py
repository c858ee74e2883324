"""Who is calling, and which of the request's headers may go upstream."""

from aiohttp import web
from msgspec import Struct

from foldline.errors import CallerError
from foldline.settings import ADMIN, KEY_HEADERS, TeamSettings
from foldline.spend.keys import Keyring
from foldline.upstream.calls import Sender, without_scheme
from foldline.upstream.direct import HOP_HEADERS

_KEPT_HERE = HOP_HEADERS | {
    *KEY_HEADERS,
    *("host", "accept-encoding", "expect", "cookie", "origin", "referer"),
    *("x-conversation-id", "x-user-id", "idempotency-key"),
}


class Caller(Struct, frozen=True):
    owner: str
    sender: Sender
    team: TeamSettings | None

    @property
    def is_admin(self) -> bool:
        return self.owner == ADMIN


async def identify(request: web.Request, keyring: Keyring) -> Caller:
    owners, headers, key_headers = keyring.owners, [], []
    for name, value in request.headers.items():
        name = name.lower()
        if name in _KEPT_HERE:
            if name in KEY_HEADERS:
                key_headers.append((name, value))
        elif not name.startswith(("x-foldline-", "sec-")) and value.isprintable():
            headers.append((name, value))
    if len(key_headers) > 1:
        key_headers.sort(key=lambda header: KEY_HEADERS.index(header[0]))
    keys = [key for _, value in key_headers if (key := without_scheme(value))]
    # Some SDKs fill two key headers, one of them with a placeholder.
    owner = next(filter(None, map(owners.named, keys)), None)
    for key in keys if owners.teams else ():
        owner = owner or await keyring.team_of(key)
    if owner:
        key_headers = []
    elif owners.teams or not all(map(str.isprintable, keys)):
        raise CallerError(
            "Send one of your team's keys as `Authorization: Bearer KEY`.", code="invalid_api_key", status=401
        )
    team = owners.teams.get(owner or "")
    sender = Sender(key_headers, headers, request.rel_url.raw_query_string)
    return Caller(owner or owners.of(" ".join(dict.fromkeys(keys))), sender, team)
