"""The state machine of one response. It does no I/O. Internal."""
