"""Limits on input, far above real use. Past one, a program is refused before it can exhaust memory."""

MAX_TEXT_BYTES = 2 << 30  # Relay text, its constants included
MAX_CODE_CHARACTERS = 64 << 20  # Relay text before its metadata
MAX_TOKENS = 5_000_000  # in Relay text, a local function counted again at each call
MAX_NESTING = 64  # brackets, calls of functions, and tuples in tuples
MAX_NODES = 200_000  # in one function, after inlining
MAX_FIELDS = 100_000  # in one tuple, those of the tuples in it included
MAX_RANK = 64  # NumPy's
MAX_ELEMENTS = 2**63 - 1  # in one tensor's type, so that its indices fit 64 bits

MAX_FOLDED_BYTES = 512 << 20  # a larger constant is left for run time
MAX_GENERATED_ELEMENTS = 1 << 29  # in the generated inputs of one run
MAX_RUN_BYTES = 8 << 30  # the values that the reference evaluator holds at one time
