"""What outlives a connection or a restart."""
