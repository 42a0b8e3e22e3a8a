"""Reads a raw message: its parts, headers, addresses and body."""
