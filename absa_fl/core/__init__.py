"""What every feature builds on: errors, events, signals, the console and safe file writing."""
