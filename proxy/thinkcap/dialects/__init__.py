"""Each wire format, translated to a request and back from events. Internal."""
