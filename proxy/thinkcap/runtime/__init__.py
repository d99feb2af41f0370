"""Takes a request to an engine and back, and keeps logs and metrics of it. Internal."""
