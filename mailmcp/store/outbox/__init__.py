"""Drafts: their state, content and bytes."""
