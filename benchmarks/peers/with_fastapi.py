"""FastAPI as in tutorials: an UploadFile, handled on the event loop or in its thread pool."""

import os

from fastapi import FastAPI, UploadFile

from benchmarks.peers.handler import ImageHandler, PeerResponse

app = FastAPI()
handle = ImageHandler()

if os.environ["PEER_CONFIGURATION"] == "async":

    @app.post("/predict")
    async def predict(file: UploadFile) -> PeerResponse:
        return handle(await file.read())

else:

    @app.post("/predict")
    def predict_in_thread(file: UploadFile) -> PeerResponse:
        return handle(file.file.read())
