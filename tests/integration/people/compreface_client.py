"""Calls a server through CompreFace's SDK, and prints the responses. The SDK needs urllib3 1, so it is a subprocess."""

import json
import sys

from compreface import CompreFace

port, key, photo, same_person, impostor, landscape = sys.argv[1:]
compreface = CompreFace(
    "http://127.0.0.1", port, {"limit": 0, "det_prob_threshold": 0.8, "status": True, "face_plugins": "landmarks,age"}
)
recognition = compreface.init_face_recognition(key)
faces = recognition.get_face_collection()
subjects = recognition.get_subjects()

responses = {"empty subject": subjects.add("Empty"), "add": faces.add(photo, "Ada")}
responses |= {
    "add again": faces.add(same_person, "Alias"),
    "rename": subjects.update("Alias", "Ada"),
    "subjects": subjects.list(),
    "faces": faces.list(),
    "known": recognition.recognize(photo),
    "impostor": recognition.recognize(impostor),
    "no face": recognition.recognize(landscape),
    "verify stored": faces.verify(same_person, responses["add"]["image_id"]),
    "detect": compreface.init_face_detection(key).detect(photo),
    "verify": compreface.init_face_verification(key).verify(photo, impostor),
    "wrong key": compreface.init_face_recognition("wrong").recognize(photo),
    "delete face": faces.delete(responses["add"]["image_id"]),
    "delete faces": faces.delete_all("Ada"),
    "delete subject": subjects.delete("Empty"),
    "add last subject": subjects.add("Last"),
    "delete subjects": subjects.delete_all(),
}
print(json.dumps(responses))
