# @package discussion.tasks.hidden_profile
kind: hidden_profile
informed: [0, 1, 2, 3]  # agents whose own findings favour the correct candidate
per_level: 30
