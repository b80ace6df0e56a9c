"""One module per back end."""
