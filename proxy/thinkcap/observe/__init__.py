"""Logs, metrics, the record of turns, and what the dashboard shows."""
