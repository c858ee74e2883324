"""Who a key is. An owner is a team's name, or stands for one caller's key without giving it away."""

import functools
import hashlib
import os
import secrets
from contextlib import suppress

from msgspec import Struct

from foldline.errors import SetupError
from foldline.settings import ADMIN, ANONYMOUS, KEY_OWNER_PREFIX, Settings, TeamSettings
from foldline.values import wildcard

KEY_ID_CHARS = 16


@functools.lru_cache(1024)
def hashed(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()


class Scope(Struct, frozen=True, array_like=True):
    """What a key may do."""

    tools: tuple[str, ...] | None = None  # None: all of them, and the rest of /api too.
    write: bool = True
    approve: bool = False

    def allows(self, tool: str) -> bool:
        return self.tools is None or any(wildcard(pattern).fullmatch(tool) for pattern in self.tools if tool)


class Holder(Struct, frozen=True):
    """Whose a key is. `label` stands for the key in the record of a decision."""

    owner: str
    label: str = ""
    scope: Scope = Scope()


def label_of(name: str, digest: str) -> str:
    return f"{name or 'key'} ({digest[:KEY_ID_CHARS]})"


class Owners:
    """Keys are compared by their hashes, so the time that a comparison takes tells nothing."""

    def __init__(self, settings: Settings, admin_key: str | None = None) -> None:
        self.teams: dict[str, TeamSettings] = {team.name: team for team in settings.teams}
        self._holders = {hashed(admin_key): Holder(ADMIN, ADMIN, Scope(approve=True))} if admin_key else {}
        for team in settings.teams:
            for each in team.keys:
                digest, tools = hashed(each.key.get_secret_value()), None if each.tools is None else tuple(each.tools)
                scope = Scope(tools, each.write, each.approve)
                self._holders[digest] = Holder(team.name, label_of(each.name, digest), scope)

    def named(self, key: str) -> Holder | None:
        """The team, or the admin, that holds this key."""
        return self._holders.get(hashed(key))

    def of(self, key: str) -> str:
        if holder := self.named(key):
            return holder.owner
        return KEY_OWNER_PREFIX + hashed(key)[:32] if key else ANONYMOUS


def admin_key_of(settings: Settings) -> str:
    """The configured admin key, or else the one in the data folder, which is made on first use."""
    if settings.admin_key:
        return settings.admin_key.get_secret_value()
    file = settings.admin_key_file
    try:
        if not file.exists():
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = file.with_suffix(f".{os.getpid()}")
            draft.touch(mode=0o600)
            draft.write_text(f"fl-admin-{secrets.token_urlsafe(32)}\n")
            with suppress(FileExistsError):  # Of two that start at once, both use the first one's key.
                os.link(draft, file)
            draft.unlink()
        return file.read_text().strip()
    except OSError as error:
        raise SetupError(
            f"Cannot keep the admin key in {file}: {error.strerror}. Set `data_dir` or `admin_key`."
        ) from None
