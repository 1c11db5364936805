"""What is worked out from a person's records when they ask: answers, an agenda, and who somebody is.

`asking`, `agenda`, `people` and `distilling` are the operations, and `results` is what they return.
"""
