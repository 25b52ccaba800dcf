"""`python -m eqsat`."""

from eqsat.cli import main

main()
