from agents import agents

__all__ = ["agents"]
