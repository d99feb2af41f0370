"""A team's keys."""

TEAM = """
[keys.ann]
key = "ann-secret"
budget = 7
[keys.bob]
key = "bob-secret"
[keys.root]
key = "root-secret"
admin = true
"""


def key(name):
    return {"x-api-key": f"{name}-secret"}
