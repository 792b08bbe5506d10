# CPKP's published schedule, which is the defaults in config.py, on the paper's encoder.
tune:
  backbone: open_clip:RN50-quickgelu/openai
