"""Prints the median milliseconds that `face_recognition` takes to detect and embed the faces in each photo."""

import statistics
import sys
import time

import face_recognition

durations = []
for path in sys.argv[1:]:
    start_time = time.perf_counter()
    face_recognition.face_encodings(face_recognition.load_image_file(path))
    durations.append(time.perf_counter() - start_time)
print(1e3 * statistics.median(durations))
