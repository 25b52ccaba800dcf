"""What a program is, and how it gets into and out of an e-graph. Internal to eqsat."""
