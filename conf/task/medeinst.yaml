# @package discussion.tasks.medeinst
kind: medeinst
path: ${oc.env:UNSETTLED_TASKS,data}/medeinst.jsonl
informed: [0, 1, 2, 3]  # agents who hold the decisive finding
per_level: 30
