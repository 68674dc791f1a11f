"""The template, token and parser checks over every row of a dataset."""
