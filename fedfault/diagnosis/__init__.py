"""The trained model and the run folder that holds it."""
