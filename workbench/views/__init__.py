"""How records look: interactive views for every host, and text for the terminal."""
