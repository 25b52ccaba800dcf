"""TVM's Relax. TVM itself is imported only when one of these functions is called."""

from lowering.formats.relax.blocks import rewrite_module
from lowering.formats.relax.reader import read_relax
from lowering.formats.relax.writer import write_relax

__all__ = ["read_relax", "rewrite_module", "write_relax"]
