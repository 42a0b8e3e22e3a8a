"""Adding, changing and removing a mailbox, and how far its mirror is."""
