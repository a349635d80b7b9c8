"""A stopping rule applied to requests as they run, behind an OpenAI-compatible endpoint."""
