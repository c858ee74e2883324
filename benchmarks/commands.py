"""Processor time for each command, with its start. Linux only.

python -m benchmarks.commands
"""

import asyncio
import json
import resource

from benchmarks import proxies
from benchmarks.recall import history
from tests.support.processes import free_port, run

SIZES = {"20k": 100, "2M": 10_000}  # Tokens, and messages.


def children_s():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


async def main(_=None):
    columns = {}
    with proxies.bench() as bench:

        async def ms_of(*arguments, **options):
            before, done = children_s(), await run(bench.folder, *arguments, **options)
            assert done.returncode == 0, done.stderr
            return 1000 * (children_s() - before)

        for name, store in bench.stores().items():
            figures, where = columns.setdefault(name, {}), {"FOLDLINE_STORE": str(store)}
            for size, messages in SIZES.items():
                line = json.dumps({"id": size, "messages": history(messages)}).encode()
                figures[f"conversations import, {size}"] = await ms_of("conversations", "import", stdin=line, **where)
                figures[f"conversations export, {size}"] = await ms_of("conversations", "export", size, **where)
            for command in ("conversations list", "facts export", "keys list", "approvals list", "usage"):
                figures[command] = await ms_of(*command.split(), **where)
            figures["doctor"] = await ms_of("doctor", "--port", free_port(), "--upstream", f"{bench.model}/v1", **where)

        columns["no store"] = {command: await ms_of(command) for command in ("--version", "--help", "demo")}
        for size, messages in (("20k", 100), ("200k", 1000)):
            line = json.dumps({"messages": history(messages)}).encode()
            columns["no store"][f"replay, {size}"] = await ms_of("replay", "-", "--budget", 8000, stdin=line)
    proxies.show("ms a command", columns)


if __name__ == "__main__":
    asyncio.run(main())
