"""Reads Outlook's own formats: winmail.dat and RTF."""
