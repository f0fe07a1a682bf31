"""The benchmark: `make bench`, or `python -m tests.bench --help`. docs/performance.md says how it measures."""
