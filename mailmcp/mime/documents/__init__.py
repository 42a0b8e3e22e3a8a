"""Attached files as text and pictures.

The parsers here are large, partly native and fed by strangers, so a replica never runs them in its own
process: `parsers.files` does, in one that it can cap and kill.
"""
