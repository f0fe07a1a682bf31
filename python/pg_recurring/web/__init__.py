"""The dashboard, its JSON API and /metrics. It reads the public views and calls the public functions, nothing else."""
