# Every family whose signal the paper's release holds on all splits. docs/rules.md defines each.
defaults:
  - paper

schedules:
  from_64: {banks: [dense], start: 64, every: 64}
  from_256: {banks: [dense], start: 256, every: 256}
  from_512: {banks: [dense], start: 512, every: 512}
  trials: {banks: [deer]}

grids:
  dynasor:  # its presets high, mid, low and mild
    family: dynasor
    schedule: from_64
    window_size: [2, 3, 5, 8]
  budget:
    family: budget
    schedule: from_64
    after: [1024, 2048, 4096, 6144, 8192, 12288, 16384, 24576]
  code_stop:  # the release has no readouts, so the trial's answer is submitted
    family: code_stop
    needs_close: [true, false]
    threshold: [1, 3, 10, 30, 90]
    ending: probe
  deer_or_late:
    family: any
    members:
      - {family: deer, threshold: [0.99, 0.995, 0.999]}
      - family: all  # two successive trials agree, and the second is confident
        members:
          - {family: deer, threshold: [0.97, 0.99]}
          - {family: consensus, schedule: trials, validity: nonempty, window_size: 2, share: 1, certainty: false}
      - family: consensus
        schedule: from_256
        validity: nonempty
        window_size: [8, 16]
        share: 1
        certainty: false
        after: [4096, 8192]
      - {family: budget, schedule: from_512, after: [15872, 24576]}
  evidence:
    family: evidence
    schedule: from_512
    hold_weight: [2, 3, 4]
    patience: [2048, 3072, 4096]
    trials: 30
    bonus: [2, 4]
    threshold: [7, 7.5, 8, 8.5, 9, 9.5, 10, 10.5, 11, 11.5, 12]
