"""The one task per mailbox that talks to its provider: leases, sync, jobs and delivery."""
