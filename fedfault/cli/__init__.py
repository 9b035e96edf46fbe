"""The `fedfault` command."""
