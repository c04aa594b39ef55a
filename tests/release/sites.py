"""The owners' nodes of the deployed runs among the fixtures, which the working folder holds."""

from tests.support.sites import Sites

NAMES = ["north", "south", "west"]


def owners(mode, fault=None):
    """North randomises its labels, so a run repeats only if its secret gives the same draws."""

    def config(name):
        own = {"mode": mode, "secret": "secret.json"}
        own |= {"encoder": "encoder"} if mode == "secure" else {}
        return own | ({"label-epsilon": 1} if name == "north" else {})

    return Sites(fault, data={name: f"{name}.csv" for name in NAMES}, names=NAMES, config=config)
