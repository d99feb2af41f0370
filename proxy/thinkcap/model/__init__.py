"""What is known of a model: its family, its markers and its prompts. Internal."""
