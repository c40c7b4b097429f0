"""The engine, the tables, and every difference between SQLite and PostgreSQL."""
