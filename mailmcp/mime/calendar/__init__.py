"""Reads and answers calendar invitations."""
