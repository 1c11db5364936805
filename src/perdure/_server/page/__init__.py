"""The web page: its files, its sign-in, and the views that only it needs."""
