"""Matrix products, and the register tile that every product uses."""
