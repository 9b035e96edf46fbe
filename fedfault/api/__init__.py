"""The functions behind the commands, exported as `fedfault.train` and so on."""
