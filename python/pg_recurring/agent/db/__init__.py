"""The agent's connections to a database, and the calls of the worker protocol."""
