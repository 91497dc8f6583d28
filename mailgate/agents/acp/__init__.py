"""The back end for agents that speak the Agent Client Protocol."""
