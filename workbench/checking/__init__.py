"""`workbench check`: the prompts, ids and findings of many cases, against a stored snapshot."""
