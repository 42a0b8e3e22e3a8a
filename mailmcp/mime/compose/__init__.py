"""Builds the bytes of outgoing mail."""
