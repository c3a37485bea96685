"""Who may use the server, and how much of it. Every way in asks the one `Gate`."""
