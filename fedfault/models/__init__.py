"""Classifiers of scaled feature windows. Only `networks` and `training` import torch."""
