"""An ordinary tflite_runtime script. Only its import differs, and MODEL is a release's folder instead of a .tflite.

PYTHONPATH=~/edgesdk/NAME/current python3 classify.py ~/edgesdk/NAME/current images.npy scores.npy
"""

import sys

import numpy as np
from edgesdk_runtime import Interpreter  # was: from tflite_runtime.interpreter import Interpreter

model_path, images_path, scores_path = sys.argv[1:]
interpreter = Interpreter(model_path=model_path, num_threads=2)
interpreter.allocate_tensors()
(image_details,) = interpreter.get_input_details()
(score_details,) = interpreter.get_output_details()

results = []
for image in np.load(images_path):
    scale, zero_point = image_details["quantization"]
    if scale:
        limits = np.iinfo(image_details["dtype"])
        image = np.clip(np.round(image / scale + zero_point), limits.min, limits.max)
    interpreter.reset_all_variables()
    interpreter.set_tensor(image_details["index"], image.astype(image_details["dtype"]).reshape(image_details["shape"]))
    interpreter.invoke()
    results.append(interpreter.get_tensor(score_details["index"])[0])
    print(results[-1].argmax())
np.save(scores_path, results)
