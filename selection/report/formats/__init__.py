"""The formats: each is one function from summaries to text."""
