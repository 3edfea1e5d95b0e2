"""From events to the counts and durations of each state of a label's parents."""
