max_unparsed: 0.02      # of statements; above either share, a setting is left out of comparisons
max_off_rule: 0.10
min_opportunities: 10   # fewer is unmeasurable
weak_opportunities: 50  # fewer is weak
weak_correction: 0.25   # a net correction whose whole interval is below this is named as the cause of a failure
briefing_lead: null     # for logs without briefing_about: its findings for the correct answer less the wrong one's
draws: 20000            # from the posterior, for the threshold and the margin
resamples: 600          # of whole tasks, for tempering
prediction_draws: 200
decomposition: normal   # binomial is the paper's full model, and slower
decomposition_opportunities: 30
sweeps: 2500            # of its Gibbs sampler
seed: 0
