"""Who is calling, and which of the request's headers may go upstream."""

from urllib.parse import unquote

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from foldline.errors import CallerError
from foldline.owners import Holder, Owners, Scope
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
    scope: Scope
    label: str

    @property
    def is_admin(self) -> bool:
        return self.owner == ADMIN

    def check_may_use(self, tool: str) -> None:
        if not self.scope.allows(tool):
            raise CallerError("This key's `tools` do not cover this.", code="permission_denied", status=403)

    def check_may_write(self) -> None:
        if not self.scope.write:
            raise CallerError("This key may only read.", code="permission_denied", status=403)

    def may_list(self, on_loopback: bool) -> bool:
        return on_loopback or self.team is not None or self.is_admin

    def check_may_list(self, on_loopback: bool) -> None:
        if not self.may_list(on_loopback):
            message = "Off loopback, this needs a team key or the admin key: a model server may accept any key."
            raise CallerError(message, code="permission_denied", status=403)


def acting(caller: Caller, request: web.Request, owners: Owners) -> Caller:
    """The admin may take a turn as another owner, as the console's chat does."""
    owner = unquote(request.headers.get("X-Foldline-Owner", "")).strip() if caller.is_admin else ""
    return replace(caller, owner=owner, team=owners.teams.get(owner)) if owner else caller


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
    holder = next(filter(None, map(owners.named, keys)), None)
    for key in keys if owners.teams else ():
        holder = holder or await keyring.holder_of(key)
    if holder:  # Our own keys never go upstream. The admin may bring one that does.
        brought = request.headers.get("X-Foldline-Upstream-Key", "").strip() if holder.owner == ADMIN else ""
        key_headers = [("authorization", f"Bearer {brought}")] if brought and brought.isprintable() else []
    elif owners.teams or not all(map(str.isprintable, keys)):
        raise CallerError(
            "Send one of your team's keys as `Authorization: Bearer KEY`.", code="invalid_api_key", status=401
        )
    holder = holder or Holder(owners.of(" ".join(dict.fromkeys(keys))))
    sender = Sender(key_headers, headers, request.rel_url.raw_query_string)
    return Caller(holder.owner, sender, owners.teams.get(holder.owner), holder.scope, holder.label)
