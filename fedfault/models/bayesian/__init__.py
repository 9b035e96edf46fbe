"""The Bayesian CNN: its layers, its Gaussians, its training and what it says of the channels."""
