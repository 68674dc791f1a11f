"""Scoring: how well a model predicts given conversations, token by token."""
