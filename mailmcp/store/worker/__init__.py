"""The workers' job queue and leases."""
