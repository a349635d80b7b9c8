"""A bound on the accuracy that a rule loses, and the file that carries a rule to `serve`."""
