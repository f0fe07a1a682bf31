"""Where an agent runs: as a daemon, under systemd, or inside an application."""
