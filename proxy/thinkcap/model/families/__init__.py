"""How models mark their thinking, their answers and their tool calls."""
