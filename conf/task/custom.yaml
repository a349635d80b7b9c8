# @package discussion.tasks.custom
kind: custom
path: ???
limit: null  # the first so many tasks
