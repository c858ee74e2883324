"""Foldline: a reverse proxy that keeps each conversation whole and sends the model a prompt that fits.

A package imports only those below it:

    cli       the commands
    replay    recorded conversations, played against a stand-in model
    app       the one place that wires parts together
    web       HTTP: who is calling, the model endpoints, /api, /mcp, the console
    agents    tasks, mail, handoffs and approvals
    memory    context providers and user facts
    turn      the pipeline: load, fit, forward, save
    context   tokens, the plan of a prompt, summaries, recall
    history   the conversation tree, and reading a request against it
    spend     keys, prices, caps and the ledger
    upstream  routes, model windows, the direct client and the litellm client
    wire      all that differs between model APIs
    store     logs of opaque bytes, on SQLite or Redis
"""

__version__ = "0.1.0"
