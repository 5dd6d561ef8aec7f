"""One message (its bounded view, identity and stamp) and the mailboxes that hold messages."""
