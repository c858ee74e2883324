"""Times everything that users call. Linux only.

python -m benchmarks [--litellm PROGRAM] [--awecompress PROGRAM]
"""

import asyncio

from benchmarks import commands, console, facts, features, load, proxies, speed, tasks

arguments = proxies.parser(__doc__).parse_args()
for benchmark in (speed, load, features, facts, tasks, commands, console):
    asyncio.run(benchmark.main(arguments))
