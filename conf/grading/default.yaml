verdicts: null  # a file of benchmark, problem_id, answer, correct; these take precedence over the grader
timeout_s: 5    # CPU seconds for one pair
