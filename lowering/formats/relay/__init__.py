"""Relay's text format. Operators go by the names in their records."""

from lowering.formats.relay.reader import read_relay
from lowering.formats.relay.writer import write_relay

__all__ = ["read_relay", "write_relay"]
