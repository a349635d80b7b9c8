# @package discussion.tasks.musique
kind: musique
path: ${oc.env:UNSETTLED_TASKS,data}/musique.jsonl
hops: [2, 3, 4]  # supporting paragraphs
per_level: 40
