"""Model-based RL in an ensemble of dynamics models (ME-TRPO; Kurutach et al., 2018).

A state is a behavior's sensors and then its action masks, joined into S numbers. An action is
what the game gets: the continuous values and then one-hot choices, A numbers. K counts models.
"Real" steps come from the game, and "imagined" steps from the models.
"""
