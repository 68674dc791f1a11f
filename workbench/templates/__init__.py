"""Loading chat templates, rendering them with a source map, and finding what they get wrong."""
