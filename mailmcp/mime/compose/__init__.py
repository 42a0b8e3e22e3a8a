"""Builds the bytes of outgoing mail. serialize.py writes them, from the text and HTML that body.py makes."""
