"""How far a model can be trusted at a site: from held-out sites, and the site's own inputs.

A model keeps a `Record` of summaries. A `Card` is what that record says of one site.
"""
