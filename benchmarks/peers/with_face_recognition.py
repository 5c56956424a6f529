"""`face_recognition` at its defaults behind FastAPI, with one photo of each of LFW's known people."""

import io
import os
from pathlib import Path

import face_recognition
from fastapi import FastAPI, Request

MAX_MATCH_DISTANCE = 0.6  # the library's default tolerance

app = FastAPI()
names = []
gallery = []
for person in sorted(Path(os.environ["FIVESIGHT_DATASETS"], "lfw/known").iterdir()):
    for encoding in face_recognition.face_encodings(face_recognition.load_image_file(min(person.iterdir())))[:1]:
        names.append(person.name)
        gallery.append(encoding)


@app.post("/identify")
async def identify(request: Request) -> list[dict[str, str | None]]:
    encodings = face_recognition.face_encodings(face_recognition.load_image_file(io.BytesIO(await request.body())))
    distance_rows = (face_recognition.face_distance(gallery, probe) for probe in encodings)
    return [{"label": names[row.argmin()] if row.min() < MAX_MATCH_DISTANCE else None} for row in distance_rows]
