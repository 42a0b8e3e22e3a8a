"""Finds what could mislead a reader: forged senders, look-alikes and invisible characters."""
