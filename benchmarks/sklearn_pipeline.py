"""Run scikit-learn from text to document vectors, in a separate process so that its memory can be measured.

Reads JSON lines, and prints the duration in seconds and the peak private megabytes, excluding the texts.
"""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer


def read_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


if __name__ == "__main__":
    initial_megabytes = read_megabytes("RssAnon")
    texts = [json.loads(line)["text"] for line in sys.stdin.buffer]
    text_megabytes, started_at = read_megabytes("RssAnon") - initial_megabytes, time.perf_counter()
    matrix = TfidfVectorizer(dtype=np.float32, sublinear_tf=True).fit_transform(texts)
    TruncatedSVD(int(sys.argv[1]), random_state=0).fit_transform(matrix)
    print(
        time.perf_counter() - started_at, read_megabytes("VmHWM") - read_megabytes("RssFile") - text_megabytes
    )
