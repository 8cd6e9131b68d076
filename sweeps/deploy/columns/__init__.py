"""What a model knows about a table's columns, and what it notices in them at a new site.

`profiles` summarises each column before training, and `importance` adds how much the fitted model
relies on it. `symptoms` compares a site with those profiles, and `findings` ranks the differences
for the card.
"""
