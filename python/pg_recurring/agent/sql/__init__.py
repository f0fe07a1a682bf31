"""Running SQL jobs."""
