"""From the turns of a discussion to its rates, its threshold and a verdict."""
