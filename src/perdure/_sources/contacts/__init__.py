"""Address books become one record for each card."""
