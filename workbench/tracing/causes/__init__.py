"""Why two prompts for one request differ. `compare.py` is the way in."""
