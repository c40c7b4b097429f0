"""Reading and writing what the database holds."""
