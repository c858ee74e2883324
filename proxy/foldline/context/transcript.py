"""What the summariser reads: messages as plain text, handed out in pieces of a given size.

Users' and assistants' words appear in full, once. Tool results appear as their masks, unless they are short.
"""

from foldline.context.masks import Masker
from foldline.context.tokens import Meter
from foldline.history.path import Path
from foldline.wire.dialect import Dialect

_ARGUMENTS_TOKENS, _SHORT_RESULT_TOKENS = 100, 150


class Transcript:
    """Immutable: `take` returns the transcript of what is left."""

    def __init__(self, path: Path, start: int, stop: int, meter: Meter, dialect: Dialect, begun: str = "") -> None:
        self.start = start  # The first message that has not been handed out whole.
        self.stop = stop
        self.begun = begun  # What is left of that message, if a piece ended inside it.
        self._path, self._meter, self._dialect = path, meter, dialect
        self._masker = Masker(meter, dialect)

    def take(self, tokens: int) -> tuple[str, int, "Transcript"]:
        """The next piece, its tokens, and the rest. A call stays with its results, unless they overfill a piece."""
        entries: list[str] = []
        position, begun, used = self.start, self.begun, 0
        step, used_before_step = position, 0
        while position < self.stop:
            if self._path[position].role != "tool":
                step, used_before_step = position, used
            entry, size = (begun, tokens) if begun else self._entry(position)
            if used + size >= tokens and entries:
                if step > self.start:
                    del entries[step - self.start :]
                    position, used = step, used_before_step
                break
            part = entry if size < tokens else self._meter.start_of(entry, tokens - 1)
            entries.append(part)
            used += size + 1 if size < tokens else self._meter.count(part) + 1
            if part != entry:
                begun = f"[continued] {entry[len(part) :]}"
                break
            position, begun = position + 1, ""
        return "\n".join(entries), used, Transcript(self._path, position, self.stop, self._meter, self._dialect, begun)

    def _entry(self, position: int) -> tuple[str, int]:
        message = self._path[position]
        view = self._dialect.view(message.raw)
        text = (
            self._masker.stub(view.text, position) + (view.aside and f"\nuser: {view.aside}")
            if view.role == "tool" and message.tokens > _SHORT_RESULT_TOKENS
            else view.text
        )
        extras = [f"[{attachment.kind}]" for attachment in view.attachments]
        extras += [
            f"[calls {call.name}: {self._masker.clip(call.arguments, _ARGUMENTS_TOKENS)}]" for call in view.calls
        ]
        entry = " ".join(filter(None, [f"{view.role}:", text, *extras]))
        is_plain = text is view.text and not (extras or view.unsaid or view.hidden_tokens)
        return entry, message.tokens if is_plain else self._meter.count(entry)
