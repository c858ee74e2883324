"""Writes checkpoints for one path: the opening message, the masks, and whatever it takes to make them fit."""

from collections.abc import Set

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from foldline.context import excerpts, standing
from foldline.context.cuts import newest_step
from foldline.context.masks import Masker
from foldline.context.prompt import size_of
from foldline.context.tokens import Meter
from foldline.history.path import Path
from foldline.history.records import Checkpoint, Fold, Pinned
from foldline.wire.dialect import Dialect
from foldline.wire.message import Message

_BACKGROUND = "[Background: a summary of the earlier conversation, not a new request. What it reports as done is done.]"
_STANDING = "[What the app said at the start of the conversation, word for word:]"
_EXCERPTS = "[Excerpts from the earlier conversation:]"
_NAMES = "[Names from earlier tool calls and results:]"
_PINNED = "[Pinned from earlier, word for word. Message {number}, {role}:]"
_RESUME = "[End of background.]"
_RESUME_LOOP = "[End of background. Work on the request below is under way.]"
_USEFUL_CLIP_TOKENS = 200
_JOINT_TOKENS = 3


class CheckpointWriter:
    def __init__(self, path: Path, pins: Set[int], edition: int, room: int, meter: Meter, dialect: Dialect) -> None:
        self._path, self._pins, self._edition, self._meter, self._dialect = path, pins, edition, meter, dialect
        self._room, self._masker = room, Masker(meter, dialect)
        self._masks: dict[int, Message] = {}

    def write(self, fold: Fold, mask_before: int) -> Checkpoint:
        path, edits = self._path, {}
        for position in range(fold.at, path.end):
            message = original = path[position]
            if position < mask_before and position not in self._pins:
                message = self._masks.get(position) or self._masker.masked(original, position)
                self._masks[position] = message
            if message.signed:  # Its signature covers the prompt that this checkpoint replaces.
                message = self._meter.measure(self._dialect, self._dialect.unsigned(message.raw))
            if message is not original:
                edits[position] = message
        return self._opened(fold, edits)

    def with_addition(self, base: Checkpoint, fold: Fold, position: int, text: str, tokens: int) -> Checkpoint:
        """`base` with `text` in front of the user's live request at `position`. `fold` may be deeper than its own."""
        edits = {at: edit for at, edit in base.edits.items() if at >= fold.at}
        if position >= fold.at:
            edits[position] = self._prefaced(text, tokens, edits.get(position, self._path[position]))
        else:
            fold = replace(fold, request=(self._prefaced(text, tokens, fold.request[0]), *fold.request[1:]))
        if fold is base.fold and position >= base.start:
            return replace(base, anchor=self._path.tip, covers=self._path.end, edits=edits, recalled_at=position)
        return replace(self._opened(fold, edits), recalled_at=position)

    def squeeze(self, fold: Fold) -> Checkpoint | None:
        """Fit the room without folding more: give up the least useful text first. None if even that is not enough."""
        step, room, blocks = newest_step(self._path), self._room, fold.standing
        checkpoint = self._clip(self.write(fold, step), step, room, ("tool",), _USEFUL_CLIP_TOKENS)
        while (over := size_of(self._path, checkpoint) - room) > 0 and (fold.standing or _preface(fold, False)):
            fold = self._trimmed(fold, over)
            checkpoint = self._clip(self.write(fold, step), step, room, ("tool",), _USEFUL_CLIP_TOKENS)
        checkpoint = self._clip(checkpoint, fold.at, room, ("tool", "assistant"), 0)
        if blocks != fold.standing:  # Later checkpoints take them from this one's fold.
            checkpoint = replace(checkpoint, fold=replace(fold, standing=blocks), lean_for=room)
        return checkpoint if size_of(self._path, checkpoint) <= room else None

    def _opened(self, fold: Fold, edits: dict[int, Message]) -> Checkpoint:
        path, opening, start = self._path, None, 0
        blocks = standing.within(self._room, fold.standing, self._meter)
        if fold.at:
            in_loop = path[fold.at].role != "user"
            said = fold.request if in_loop else (edits.pop(fold.at, path[fold.at]),)
            pinned = [self._quoted(pin) for pin in fold.pinned if pin.message not in fold.request]
            pinned[:0] = self._standing(blocks, [*said, *(pin.message for pin in fold.pinned)])
            preface = _preface(fold, in_loop) or ("" if said and not pinned else _RESUME)
            raw = self._dialect.user_message(preface, [message.raw for message in said])
            raw = self._dialect.user_message("", [*pinned, raw]) if pinned else raw
            opening, start = self._meter.measure(self._dialect, raw), fold.at + (not in_loop)
        lean_for = self._room if len(blocks) < len(fold.standing) else 0
        return Checkpoint(path.tip, path.end, fold, opening, start, edits, edition=self._edition, lean_for=lean_for)

    def _standing(self, blocks: list[str], shown: list[Message]) -> list[bytes]:
        """As part of a user message, less those that are in the prompt already."""
        text = "\n".join(self._dialect.view(message.raw).text for message in shown) if blocks else ""
        blocks = [block for block in blocks if block not in text]
        return [self._dialect.user_message("\n".join([_STANDING, *blocks]), [])] if blocks else []

    def _prefaced(self, text: str, tokens: int, message: Message) -> Message:
        raw = self._dialect.user_message(text, [message.raw])
        return replace(message, raw=raw, digest=xxh3_64_intdigest(raw), tokens=message.tokens + tokens + _JOINT_TOKENS)

    def _quoted(self, pin: Pinned) -> bytes:
        """As part of a user message. A user's own keeps its attachments."""
        if pin.message.lasting:
            return pin.message.raw
        label = _PINNED.format(number=pin.position + 1, role=pin.message.role)
        if pin.message.role == "user":
            return self._dialect.user_message(label, [pin.message.raw])
        return self._dialect.user_message(f"{label}\n\n{self._dialect.view(pin.message.raw).said}", [])

    def _trimmed(self, fold: Fold, by: int) -> Fold:
        if fold.names:
            return replace(fold, names="")
        if not (fold.notes or fold.excerpts):
            return replace(fold, standing=())
        name = "excerpts" if fold.excerpts else "notes"
        text = getattr(fold, name)
        return replace(fold, **{name: excerpts.pick(text.splitlines(), self._meter.count(text) - by - 2, self._meter)})

    def _clip(self, checkpoint: Checkpoint, start: int, room: int, roles: tuple[str, ...], floor: int) -> Checkpoint:
        """Clip the messages in these roles from `start` on, the largest most, but none below `floor`."""
        path, edits = self._path, dict(checkpoint.edits)
        over = size_of(path, checkpoint) - room
        if over <= 0:
            return checkpoint
        present = {
            at: edits.get(at, path[at])
            for at in range(max(start, checkpoint.start), path.end)
            if path[at].role in roles and at not in self._pins
        }
        left = sum(message.tokens for message in present.values()) - over
        for done, position in enumerate(sorted(present, key=lambda at: present[at].tokens)):
            message, share = present[position], max(left // (len(present) - done), floor)
            if message.tokens > share:
                source = path[position] if message.role == "tool" else message  # A clip of a clip has two markers.
                message = edits[position] = min(self._masker.clipped(source, share), message, key=lambda m: m.tokens)
            left -= message.tokens
        return replace(checkpoint, edits=edits)


def _preface(fold: Fold, in_loop: bool) -> str:
    parts = [fold.notes, fold.excerpts and f"{_EXCERPTS}\n{fold.excerpts}", fold.names and f"{_NAMES} {fold.names}"]
    return "\n".join([_BACKGROUND, *filter(None, parts), _RESUME_LOOP if in_loop else _RESUME]) if any(parts) else ""
