"""Readers of conversations with agents: live transcripts, downloaded exports and Markdown."""
