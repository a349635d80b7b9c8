defaults:
  - paper

plugins: [examples/my_signal.py]
grids:
  mine:
    family: repeated_confidence
    count: [2, 3]
    threshold: [0.9, 0.97, 0.99]
