# @package discussion.tasks.hidden_profile
kind: hidden_profile
informed: [0, 1, 2, 3]
per_level: 1
