"""Serving an exported policy over HTTP. It needs ONNX Runtime and FastAPI, and not distrib.

distrib train CartPole-v1 --out runs/cartpole
distrib export runs/cartpole policy.onnx
python examples/serve_onnx.py policy.onnx 8000
curl localhost:8000/act --json '{"observation": [0.0, 0.1, 0.02, -0.3]}'
"""

import sys
from typing import Annotated, Any

import numpy as np
import onnxruntime
import uvicorn
from fastapi import Body, FastAPI, HTTPException


def service(model: str) -> FastAPI:
    """For a policy whose observation is one vector of float32. Its scales are inside the model."""
    session = onnxruntime.InferenceSession(model)
    (width,) = session.get_inputs()[0].shape[1:]
    app = FastAPI()

    @app.post("/act")
    def act(observation: Annotated[list[float], Body(embed=True)]) -> dict[str, Any]:
        batch = np.float32([observation])
        if len(observation) != width or not np.isfinite(batch).all():
            raise HTTPException(422, f"An observation is {width} finite numbers.")
        actions, values = session.run(["action", "q_values"], {"observation": batch})
        return {"action": actions[0].tolist(), "q_values": values[0].tolist()}

    return app


if __name__ == "__main__":
    model, port = sys.argv[1:]
    uvicorn.run(service(model), host="127.0.0.1", port=int(port))
