"""The checks of a parsed output that `parsing/diagnose.py` runs, and the evidence for them."""
