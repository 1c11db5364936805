"""What is made from stored sessions: their list, and the rules that the user stated in them."""
