"""Flagging and moving mail, making folders, and undoing."""
