"""Real daemons to scan, clients to load them, and a witness inside that tests the verdicts."""
