"""How other Jinja engines render a template, and where they part from transformers."""
