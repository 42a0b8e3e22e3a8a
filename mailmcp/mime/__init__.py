"""Bytes to values and back: headers, bodies, HTML, documents and composing."""
