"""The HTTP side: one module for each dialect, and what they share."""
