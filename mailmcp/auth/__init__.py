"""Tokens, grants and the authorization server's logic."""
