"""Diagnosis at the edge as data arrives, and the test for drift between recordings."""
