from agents import agents  # noqa: F401
