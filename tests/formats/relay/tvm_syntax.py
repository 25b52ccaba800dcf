"""What TVM 0.15 refuses in Relay text, after its src/relay/parser and src/support/scalars.cc.

Later versions of TVM have no Relay, so the tests cannot ask TVM itself.
"""

import re
import sys
from decimal import Decimal

import numpy as np

KEYWORDS = {
    "let",
    "fn",
    "def",
    "if",
    "else",
    "type",
    "match",
    "extern",
    "free_var",
    "ref",
    "ref_read",
    "ref_write",
}
TOKEN = re.compile(
    r"""\s+ | /\*(?:(?!/\*|\*/).)*\*/ | \#\[version[^]]*\] | meta\[[^]]*\]\[\d+\]
    | (?P<string>"[^"]*")
    | (?P<number>-?inff | -?\d[-+.eE\d]*(?:[fi][-+.eE\d]*)?)
    | (?P<graph>%\d+)
    | (?P<name>[%@]?(?!inff)[A-Za-z_/][\w/]*)
    | (?P<mark>->|[.,=;:(){}\[\]?])
    | (?P<unknown>.)""",
    re.VERBOSE | re.ASCII,
)


def is_number(text):
    digits, letter, bits = re.fullmatch(r"-?(inf|[^fi]*)([fi]?)(\d*)", text).groups()
    if letter != "f":
        return digits.isdecimal() and int(digits) < 2**63
    value = float(digits)
    underflows = value < sys.float_info.min and Decimal(digits) != Decimal(value)
    return digits == "inf" or (value <= float(np.finfo(f"float{bits or 32}").max) and not underflows)


def tvm_complaints(text):
    code = re.split(r"(?m)^#\[metadata\]", text)[0]
    tokens = [(match.lastgroup, match[0]) for match in TOKEN.finditer(code) if match.lastgroup]
    complaints, bound = [], set()
    for (_, before), (kind, token), (following, after) in zip(tokens, tokens[1:], tokens[2:], strict=False):
        is_word = kind == "name" and token[0] not in "%@"
        if (
            kind == "unknown"
            or (kind == "number" and not is_number(token))
            or (kind in ("number", "graph") and following in ("number", "name"))
            or (kind == "name" and token[0] in "%@" and token[1:] in KEYWORDS)
            or (kind == "graph" and (after == ":" or (after == "=" and token in bound)))
            or (is_word and before == "=" and after in ",)" and token not in ("True", "False", "None"))
            or (is_word and token == "bfloat16" and after != "]")
        ):
            complaints.append(token)
        if kind == "graph" and after == "=":
            bound.add(token)
    shapes = re.findall(r"Tensor \[ \( (.*?)\)", " ".join(token for _, token in tokens))
    return complaints + [shape for shape in shapes if not re.fullmatch(r"[\di?, ]*", shape)]
