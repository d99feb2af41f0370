"""Logs, metrics and the dashboard. None of them ever holds a prompt's text."""
