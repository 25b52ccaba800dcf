"""What an optimization did and why: the record, and its JSON, text and HTML."""
