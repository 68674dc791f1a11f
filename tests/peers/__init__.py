"""Real servers that are not ours. `make servers` installs them."""
