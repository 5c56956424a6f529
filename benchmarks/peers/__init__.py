"""The competing servers and scripts. Each runs in a virtual environment of its own."""
