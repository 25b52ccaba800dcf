"""Types, value ranges, layouts, expressions and programs."""
