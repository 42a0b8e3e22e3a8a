"""Parses and composes mail, without I/O: headers, bodies, HTML, calendars and attached documents."""
