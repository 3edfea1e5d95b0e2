"""What a fitted graph says of other logs and of the future."""
