"""What every other part uses: errors, connecting, JSON and formatting."""
