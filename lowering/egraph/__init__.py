"""The e-graph: egglog matches patterns and keeps congruence; the facts about each class live beside it."""
