"""What went wrong in an answer that someone else's server parsed. `answer.py` is the way in."""
