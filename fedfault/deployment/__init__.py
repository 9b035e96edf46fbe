"""A federation on real hosts: its kits, what each host runs, and submitting runs."""
