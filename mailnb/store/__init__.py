"""The record of lessons, in SQLite or PostgreSQL, and the model that follows it in memory."""
