"""The local copy of each mailbox. Only a mailbox's one worker writes it; callers read it through a view."""
