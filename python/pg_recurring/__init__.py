"""Recurring jobs that live in PostgreSQL."""
