"""Getting mailnb running on a host: the demonstration, the first configuration, and the checks."""
