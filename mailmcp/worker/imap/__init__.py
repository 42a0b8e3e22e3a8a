"""Keeps one mailbox's mirror equal to its server, and carries out the jobs that change the server."""
