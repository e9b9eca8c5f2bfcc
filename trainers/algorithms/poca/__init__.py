"""MA-POCA, for agents that cooperate in groups."""
