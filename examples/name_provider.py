"""A context provider that learns the user's name, and has the model use it.

FOLDLINE_PROVIDERS='[{use: "examples/name_provider.py:NameProvider"}]' foldline serve
"""

import re

INTRODUCTION = re.compile(r"\b(?i:my name is|call me) (\w[\w'-]{0,40})")


class NameProvider:
    def __init__(self, greeting="Hello"):
        self.greeting = greeting

    async def before_run(self, turn, state):
        for message in turn.new_messages:
            found = INTRODUCTION.search(message["content"]) if message["role"] == "user" else None
            if found and not found[1].islower():  # Not "call me a taxi".
                state["name"] = found[1]
        if name := state.get("name"):
            turn.add_instructions(f'The user\'s name is {name}. Begin your reply with "{self.greeting}, {name}".')
