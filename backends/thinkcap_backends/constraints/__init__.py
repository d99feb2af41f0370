"""What a reply may be held to, in no engine's own notation. Internal."""
