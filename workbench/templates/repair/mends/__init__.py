"""The mends: each finds one kind of fault, and proposes edits for it."""
