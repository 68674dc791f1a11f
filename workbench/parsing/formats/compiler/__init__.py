"""From a syntax to the tables of a state machine."""
