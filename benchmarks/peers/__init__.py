"""What CoEn is timed against. Each has the best settings that we found for it."""
