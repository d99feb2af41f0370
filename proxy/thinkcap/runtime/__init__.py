"""Takes a request to an engine and back."""
