"""From a function to a better one: requirements, saturation under a schedule, and the choice."""
