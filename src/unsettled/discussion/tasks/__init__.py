"""Questions whose evidence is spread over a team."""
