"""Context providers for the tests."""

import asyncio


class Counting:
    def __init__(self, label="Turn"):
        self.label = label

    async def before_run(self, turn, state):
        state["turns"] = state.get("turns", 0) + 1
        roles = " ".join(message["role"] for message in turn.new_messages)
        turn.add_instructions(f"<{self.label} {state['turns']} of {turn.user_id}: {roles}; last {state.get('last')}>")

    async def after_run(self, turn, state):
        state["last"] = turn.reply["content"]


class Wordy:
    def __init__(self, words):
        self.words = words

    async def before_run(self, turn, state):
        turn.add_instructions("<" + "stone " * self.words + ">")


class Faulty:
    def __init__(self, how):
        self.how = how

    async def before_run(self, turn, state):
        turn.add_instructions("<half done>")
        state["half"] = object() if self.how == "state" else True
        if self.how == "raise":
            raise ValueError("no")
        if self.how == "exit":
            raise SystemExit
        if self.how == "hang":
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                await asyncio.sleep(0.5)

    after_run = before_run


class Blocking:
    def before_run(self, turn, state):
        pass
