"""Makes the device in each child process misbehave, for as long as a file in the folder FAULTS says so."""

import os
import sys
import threading
from pathlib import Path

POISON, STICKY = -13.0, -14.0


def _has(fault):
    return Path(os.environ["FAULTS"], fault).exists()


def _install():
    import onnxruntime

    real = onnxruntime.InferenceSession
    opened = []

    class Session(real):
        spoilt = False

        def __init__(self, *arguments, **keywords):
            if _has("hang"):
                threading.Event().wait()
            if _has("gone"):
                raise RuntimeError("the device is gone")
            super().__init__(*arguments, **keywords)
            opened.append(self)

        def run(self, outputs, feed, options=None):
            first = next(iter(feed.values()))
            if (first == POISON).any() or _has("crash"):
                os._exit(70)
            if _has(f"crash at {'x'.join(map(str, first.shape))}"):
                os._exit(70)
            self.spoilt |= bool((first == STICKY).any())
            if self.spoilt or _has("gone"):
                raise RuntimeError("the device is gone")
            if _has("hiccup"):
                Path(os.environ["FAULTS"], "hiccup").unlink()
                raise RuntimeError("the device was busy")
            results = super().run(outputs, feed, options)
            if _has("noise"):
                results[-1] = results[-1] + 1
            if _has("one scale"):
                results = [each + 0 * first.max() for each in results]
            if _has("mixing"):
                results = [each[[0] * len(each)] for each in results]
            return [each * float("nan") for each in results] if _has("jealous") and opened[1:] else results

    onnxruntime.InferenceSession = Session


if any("isolation.host" in argument for argument in sys.orig_argv):
    _install()
