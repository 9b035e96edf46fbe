"""Fair comparisons of methods on one manifest."""
