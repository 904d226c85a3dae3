"""Greedy fp32 reference tokens, and scores for what a target produced."""
