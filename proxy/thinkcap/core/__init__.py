"""Requests, events and values, which every layer shares. Internal."""
