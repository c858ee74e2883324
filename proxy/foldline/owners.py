"""Who a key is. An owner is a team's name, or stands for one caller's key without giving it away."""

import functools
import hashlib
import os
import secrets
from contextlib import suppress

from foldline.errors import SetupError
from foldline.settings import ADMIN, ANONYMOUS, KEY_OWNER_PREFIX, Settings, TeamSettings


@functools.lru_cache(1024)
def hashed(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()


class Owners:
    """Keys are compared by their hashes, so the time that a comparison takes tells nothing."""

    def __init__(self, settings: Settings, admin_key: str | None = None) -> None:
        self.teams: dict[str, TeamSettings] = {team.name: team for team in settings.teams}
        self._names = {hashed(key.get_secret_value()): team.name for team in settings.teams for key in team.keys}
        if admin_key:
            self._names[hashed(admin_key)] = ADMIN

    def named(self, key: str) -> str | None:
        """The team, or the admin, that holds this key."""
        return self._names.get(hashed(key))

    def of(self, key: str) -> str:
        return self.named(key) or (KEY_OWNER_PREFIX + hashed(key)[:32] if key else ANONYMOUS)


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
