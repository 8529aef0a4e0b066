"""The keeper: one process for each pool, which decides who goes next and gives lost tokens back.

`schedule` and `recover` make the decisions, as pure functions. The rest feeds them and does what they say.
"""
