"""Which engine serves a turn, and when: health, the queue, leases and failover."""
