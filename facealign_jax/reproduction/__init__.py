"""The experiments of both papers, from one resumable command."""
