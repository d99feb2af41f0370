"""The policies of `auto`, which end a thought when it is done. docs/auto.md has the evidence."""
