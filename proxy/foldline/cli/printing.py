"""Prints conversations, keys and usage: tables and text for a terminal, JSON Lines for anything else."""

import re
import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from foldline.agents.approvals import ApprovalRow
from foldline.history.describing import Details, MessageRow, Overview
from foldline.spend.keys import KeyRow
from foldline.spend.ledger import Report
from foldline.wire.content import as_text
from foldline.wire.dialects import DIALECTS
from foldline.wire.jsontext import as_line

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def overviews(rows: list[Overview], as_json: bool) -> None:
    if as_json or not sys.stdout.isatty():
        sys.stdout.buffer.writelines(map(as_line, rows))
        return
    table = Table("owner", "user", "messages", "tokens", "updated (UTC)", "id", box=None)
    for row in rows:
        cells = (
            row.owner,
            row.user or "",
            f"{row.messages:,}",
            f"{row.tokens:,}",
            f"{row.updated_at:%Y-%m-%d %H:%M}",
            row.id,
        )
        table.add_row(*map(_plain, cells))
    # Wider than any terminal, so that no id is broken over lines.
    Console(width=1000).print(
        table if rows else "No conversations yet. Send a request with an X-Conversation-Id header."
    )


def conversation(details: Details, rows: list[MessageRow], as_json: bool) -> None:
    if as_json or not sys.stdout.isatty():
        sys.stdout.buffer.writelines(map(as_line, [details, *rows]))
        return
    sizes = f"{details.messages:,} messages, {details.tokens:,} tokens, {len(details.branches)} branches"
    view = DIALECTS[details.api].view
    sections = [(details.id, f"{details.owner}: {sizes}")]
    sections += [("instructions", view(message).shown) for message in details.instructions]
    sections += [(f"summary of 1 to {summary.covers}", summary.text) for summary in details.summaries[-1:]]
    for row in rows:
        role = view(row.message).role + (", interrupted" if row.interrupted else "")
        sections.append((f"{row.number}. {role}", view(row.message).shown))
    console = Console()
    for title, text in sections:
        console.print(_plain(title), style="bold")
        console.print(_plain(text), end="\n\n")


def keys(rows: list[KeyRow], as_json: bool) -> None:
    if as_json or not sys.stdout.isatty():
        sys.stdout.buffer.writelines(map(as_line, rows))
        return
    table = Table("id", "team", "created (UTC)", "may", "tools", "name", box=None)
    for row in rows:
        may = ", ".join(["read", *["write"] * row.write, *["approve"] * row.approve])
        tools = "all" if row.tools is None else ", ".join(row.tools)
        table.add_row(*map(_plain, (row.id, row.team, f"{row.created_at:%Y-%m-%d %H:%M}", may, tools, row.name)))
    Console(width=1000).print(table if rows else "No keys yet. Make one with: foldline keys create --team TEAM")


def approvals(rows: list[ApprovalRow], as_json: bool) -> None:
    if as_json or not sys.stdout.isatty():
        sys.stdout.buffer.writelines(map(as_line, rows))
        return
    console = Console()
    for row in rows:
        decided = f" by {row.decided_by} at {row.decided_at:%Y-%m-%d %H:%M}" if row.decided_at else ""
        console.print(
            _plain(f"{row.id}  {row.owner}  {row.created_at:%Y-%m-%d %H:%M}  {row.status}{decided}"), style="bold"
        )
        asked = f"{row.tool}({as_text(row.arguments)})" if row.tool else row.description
        console.print(_plain("\n".join(filter(None, [asked, row.result, row.reason]))), end="\n\n")
    if not rows:
        console.print("Nothing awaits approval.")


def usage(found: Report, as_json: bool) -> None:
    if as_json:
        sys.stdout.buffer.write(as_line(found))
        return
    if found.data:
        table = Table(box=None, pad_edge=False)
        for name, value in found.data[0].items():
            table.add_column(name.replace("_", " "), justify="right" if isinstance(value, int | float) else "left")
        for row in found.data:
            table.add_row(*(_plain(_figure(value)) for value in row.values()))
        Console(width=1000).print(table)
    print(
        f"From {found.since} to {found.until}: spent ${found.usd:,.4f}, with a net saving of {found.saved_usd:+,.4f}."
    )


def _figure(value: object) -> str:
    return (
        f"{value:,.4f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value or "-")
    )


def _plain(text: str) -> Text:
    """Neither markup nor a terminal's escape codes take effect."""
    return Text(_CONTROL.sub("\ufffd", text))


def counts(by_kind: dict[str, int]) -> str:
    return ", ".join(f"{kind} {count:,}" for kind, count in by_kind.items() if count)
