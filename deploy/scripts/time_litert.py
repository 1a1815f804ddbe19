"""Times the TFLite model on standard input with the board's own LiteRT. Arguments: THREADS RUNS SECONDS."""

import importlib
import importlib.util
import json
import sys
import time

import numpy as np


def main() -> None:
    threads, runs, seconds = map(int, sys.argv[1:])
    package = "ai_edge_litert" if importlib.util.find_spec("ai_edge_litert") else "tflite_runtime"
    litert = importlib.import_module(f"{package}.interpreter")
    model = litert.Interpreter(model_content=sys.stdin.buffer.read(), num_threads=threads)
    model.allocate_tensors()
    inputs = {found["index"]: np.zeros(found["shape"], found["dtype"]) for found in model.get_input_details()}
    outputs = [found["index"] for found in model.get_output_details()]

    def frame_ms() -> float:
        begun = time.perf_counter()
        for index, array in inputs.items():
            model.set_tensor(index, array)
        model.invoke()
        for index in outputs:
            model.get_tensor(index)
        return (time.perf_counter() - begun) * 1e3

    frame_ms()
    times, deadline = [frame_ms()], time.monotonic() + seconds
    while len(times) < runs and (len(times) < 5 or time.monotonic() < deadline):
        times.append(frame_ms())
    print(json.dumps(times))


if __name__ == "__main__":
    main()
