"""From a conversation to the ids that an engine reads."""
