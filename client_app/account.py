"""What a node with an epsilon keeps between messages: its plan, and whom its texts belong to."""

from typing import Self

from flwr.app import ConfigRecord
from pydantic import BaseModel

from absa_fl.privacy.spending import Person, Plan, Standing
from client_app.node import Node
from client_app.own_ledger import persons_in
from client_app.shard import NotEncoded

_KEY = "account"


class Account(BaseModel):
    plan: Plan
    persons: list[Person]

    @staticmethod
    def is_open(node: Node) -> bool:
        return _KEY in node.state

    @classmethod
    def of(cls, node: Node) -> Self:
        if not cls.is_open(node):
            raise NotEncoded
        return cls.model_validate_json(str(node.state.config_records[_KEY]["json"]))

    def keep(self, node: Node) -> None:
        node.state[_KEY] = ConfigRecord({"json": self.model_dump_json()})

    def standing(self, node: Node) -> Standing:
        return self.plan.standing(node.ledger().read(), self.persons)


def spent(node: Node, delta: float) -> float:
    """Return the epsilon that the node's texts have spent, in all runs."""
    if Account.is_open(node):
        return Account.of(node).standing(node).spent(delta)
    persons, _ = persons_in(node.read_shard().examples("train"))
    return Standing.of(*node.opening_balance(persons), delta).spent(delta)
