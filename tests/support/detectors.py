"""Adds the detection operator of an SSD to a `Net`."""

import numpy as np

SCALES = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}


def random_anchors(random, count):
    return np.column_stack([random.uniform(0, 1, (count, 2)), random.uniform(0.1, 0.5, (count, 2))]).astype(np.float32)


def detection(net, boxes, classes, *, background=True, columns=4, **options):
    """The operator on two new inputs, and its four outputs."""
    offsets, scores = net.input((1, boxes, columns), -3, 3), net.input((1, boxes, classes + background), 0, 1)
    options = {
        **SCALES,
        "num_classes": classes,
        "max_detections": 10,
        "max_classes_per_detection": 1,
        "nms_score_threshold": 0.3,
        "nms_iou_threshold": 0.4,
        **options,
    }
    anchors = random_anchors(net.random, boxes)
    op = "CUSTOM:TFLite_Detection_PostProcess"
    return net.op(op, offsets, scores, anchors, outputs=4, shape=(1,), dtype=np.float32, **options)
