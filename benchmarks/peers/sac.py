"""Times Stable-Baselines3's default SAC for a part of a run, on the CPU and on the GPU if there is one.

    python sac.py [ENV [SECONDS]]

Imports, set-up and the first updates are off the clock. Prints one JSON line for each device.
"""

import json
import sys
import time

import torch
from stable_baselines3 import SAC

WARM_UP_STEPS, STEPS_AT_A_TIME = 300, 100


def steps_a_second(env: str, device: str, seconds: float) -> float:
    model = SAC("MlpPolicy", env, seed=0, device=device).learn(WARM_UP_STEPS)
    started = time.perf_counter()
    while time.perf_counter() - started < seconds:
        model.learn(STEPS_AT_A_TIME, reset_num_timesteps=False)
    return float(model.num_timesteps - WARM_UP_STEPS) / (time.perf_counter() - started)


def main() -> None:
    env = sys.argv[1] if len(sys.argv) > 1 else "HalfCheetah-v5"
    seconds = float(sys.argv[2]) if len(sys.argv) > 2 else 10
    for device in ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]:
        rate = round(steps_a_second(env, device, seconds), 1)
        print(json.dumps({"env": env, "device": device, "steps_a_second": rate}), flush=True)


if __name__ == "__main__":
    main()
