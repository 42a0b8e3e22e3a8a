"""Clients for other servers: IMAP, SMTP, Graph, webhooks, and providers' presets and sign-in."""
