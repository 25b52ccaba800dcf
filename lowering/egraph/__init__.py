"""The e-graph, which lives in egglog: how a program gets in, what is known of its values, and how it gets out."""
