"""One response to one request: the machine that decides, and the driver that awaits."""
