"""Games of the kinds that Unity users train, as scenes. Those with physics need numba."""
