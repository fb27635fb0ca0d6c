"""An environment of one's own: how many pallets should a shop order each day?

Observations are in pieces and rewards in cents, with no scaling. A mask rules out orders that would not fit the store.

python examples/inventory.py
"""

from typing import Any

import gymnasium as gym
import numpy as np

import distrib

PALLET, MOST_PALLETS, DAYS = 100, 8, 28
DEMAND = (150, 150, 200, 250, 400, 650, 100)  # mean pieces, from Monday to Sunday
PRICE, COST, STORAGE, DELIVERY = 499, 300, 15, 20_000  # cents: a piece sold, bought or kept overnight, and a lorry


class Inventory(gym.Env):
    def __init__(self, room: int = 1000) -> None:
        self.room = room
        self.action_space = gym.spaces.Discrete(MOST_PALLETS + 1)
        self.observation_space = gym.spaces.Dict(
            stock=gym.spaces.Box(0, room, (1,)),
            days_left=gym.spaces.Box(0, DAYS, (1,)),
            weekday=gym.spaces.Discrete(7),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.day = self.stock = self.sold = self.wanted = 0
        return self.observe(), {"action_mask": self.fitting_orders()}

    def step(self, pallets: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        assert self.fitting_orders()[pallets]
        self.stock += PALLET * pallets
        wanted = self.np_random.poisson(DEMAND[self.day % 7])
        sold = min(wanted, self.stock)
        self.stock -= sold
        self.sold += sold
        self.wanted += wanted
        self.day += 1
        profit = PRICE * sold - COST * PALLET * pallets - STORAGE * self.stock - DELIVERY * (pallets > 0)
        # Each number in an episode's last info is logged, and shown beside the return.
        info = {"action_mask": self.fitting_orders(), "service_level": self.sold / self.wanted}
        return self.observe(), float(profit), self.day == DAYS, False, info

    def observe(self) -> dict[str, Any]:
        return {"stock": np.float32([self.stock]), "days_left": np.float32([DAYS - self.day]), "weekday": self.day % 7}

    def fitting_orders(self) -> np.ndarray:
        return self.stock + PALLET * np.arange(MOST_PALLETS + 1) <= self.room


if __name__ == "__main__":
    run = distrib.train(Inventory, env_kwargs={"room": 900}, steps=30_000, actors=0)
    result = distrib.evaluate(run, Inventory)  # the stored arguments apply again
    print(f"Profit in four weeks: {result.mean_return / 100:.0f} dollars")
    print(f"Demand met: {result.measures['service_level']:.0%}")

    observation, info = Inventory(room=900).reset()
    print("Pallets on the first Monday:", distrib.load_policy(run.run).act(observation, info["action_mask"]))
    print("Report:", distrib.report(run, env=Inventory))
