"""Other people's servers: IMAP, SMTP, provider presets and sign-in."""
