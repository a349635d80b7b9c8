# @package discussion.tasks.hiddenbench
kind: hiddenbench
path: ${oc.env:UNSETTLED_TASKS,data}/hiddenbench.json
limit: null  # the first so many tasks
