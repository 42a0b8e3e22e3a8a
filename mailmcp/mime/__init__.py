"""Parses and composes mail: headers, bodies, HTML, calendars and attached documents."""
