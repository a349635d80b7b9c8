"""Does discussion beat voting? Teams, their tasks, the model of withheld dissent and its estimators."""
