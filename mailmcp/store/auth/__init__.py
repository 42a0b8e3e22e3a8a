"""Grants, OAuth state, the owner's sessions, rate counters and keys."""
