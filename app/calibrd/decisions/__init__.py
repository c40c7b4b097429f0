"""From probabilities to actions: thresholds, sets, a new prevalence, and what to expect of them."""
