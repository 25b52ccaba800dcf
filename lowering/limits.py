"""Limits on input, far above real use. Past one, a program is refused before it can exhaust memory."""

MAX_TEXT_BYTES = 2 << 30  # Relay text, its constants included
MAX_NESTING = 100  # brackets and inlined calls in Relay text
MAX_NODES = 1_000_000  # in one function, after inlining
