"""What version 0.1.0 released, which must keep working. These tests use public names only."""
