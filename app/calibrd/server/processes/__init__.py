"""Child processes, so that heavy work can neither stall nor kill the server."""
