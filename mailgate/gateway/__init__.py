"""Everything between the transports and the agents. A mail passes inbound, work and outbound."""
