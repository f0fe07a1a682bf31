"""The configuration file and the environment's jobs. YAML is imported only when a file is read."""

from pg_recurring.config.database import apply_configs
from pg_recurring.config.loading import load_configs
from pg_recurring.config.model import Config, Handler
from pg_recurring.config.yaml_writer import dump

__all__ = ["Config", "Handler", "apply_configs", "dump", "load_configs"]
