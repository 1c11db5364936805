"""What hooks hand to an agent unasked."""
