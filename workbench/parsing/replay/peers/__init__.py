"""Other people's parsers behind one interface, to be compared and put on trial."""
