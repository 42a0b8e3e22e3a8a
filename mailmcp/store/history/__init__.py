"""What happened: each mailbox's events, the changes that can be undone, and the audit log."""
