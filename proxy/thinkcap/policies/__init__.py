"""The reasons for ending or prolonging a thought, one in each file. Internal."""
