"""Engines that take token ids and give token ids. They know nothing of thinking."""
