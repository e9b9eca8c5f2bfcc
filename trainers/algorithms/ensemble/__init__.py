"""Learning inside an ensemble of models of the game (Kurutach et al., 2018).

A state is a behavior's sensors and then its action masks, joined into S numbers. An action is
what the game gets: the continuous values and then one-hot choices, A numbers. K counts models.
"""
