"""HTTP: routes, access, streams, pass-through and the dashboard. Internal."""
