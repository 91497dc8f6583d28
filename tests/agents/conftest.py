from tests.rig.confined import agent

__all__ = ["agent"]
