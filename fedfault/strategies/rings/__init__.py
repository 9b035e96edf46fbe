"""The strategies of the Bayesian CNN: the rings, and `fedag` beside them."""
