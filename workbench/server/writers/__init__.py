"""Answers as each protocol writes them, whole and streamed. Chat completions need no writer."""
